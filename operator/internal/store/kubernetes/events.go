package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/record/util"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	// component names Sluice in events and in managed fields.
	component     = "sluice"
	pendingEvents = 4096
)

// recorder writes events in order. client-go's own cannot say when it has written one, which Events must know.
type recorder struct {
	client     client.Client
	log        *slog.Logger
	correlator *record.EventCorrelator
	jobs       chan func(context.Context)
}

func newRecorder(ctx context.Context, api client.Client, log *slog.Logger) *recorder {
	r := &recorder{client: api, log: log, correlator: record.NewEventCorrelator(clock.RealClock{}), jobs: make(chan func(context.Context), pendingEvents)}
	go func() {
		for {
			select {
			case job := <-r.jobs:
				job(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return r
}

// Record implements store.Store. It drops the event if the API server is too far behind.
func (s *Store) Record(obj v1alpha1.Object, eventType, reason, message string) {
	now := metav1.Now()
	apiVersion, kind := v1alpha1.KindOf(obj).GroupVersionKind().ToAPIVersionAndKind()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: util.GenerateEventName(obj.GetName(), now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: apiVersion, Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
		},
		Type: eventType, Reason: reason, Message: message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
		Source: corev1.EventSource{Component: component},
	}
	select {
	case s.events.jobs <- func(ctx context.Context) { s.events.write(ctx, event) }:
	default:
	}
}

func (r *recorder) write(ctx context.Context, event *corev1.Event) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result, err := r.correlator.EventCorrelate(event)
	if err != nil || result.Skip {
		return
	}
	event, repeated := result.Event.DeepCopy(), result.Event.Count > 1
	if repeated {
		err = r.client.Patch(ctx, event, client.RawPatch(types.StrategicMergePatchType, result.Patch))
	}
	if !repeated || apierrors.IsNotFound(err) {
		event.ResourceVersion = ""
		err = r.client.Create(ctx, event)
	}
	switch {
	case err == nil:
		r.correlator.UpdateState(event)
	case ctx.Err() == nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.log.Warn("an event is lost", "namespace", event.Namespace, "event", event.Name, "error", err)
	}
}

// Events implements store.Store.
func (s *Store) Events(ctx context.Context, obj v1alpha1.Object) ([]store.Event, error) {
	flushed := make(chan struct{})
	select {
	case s.events.jobs <- func(context.Context) { close(flushed) }:
		select {
		case <-flushed:
		case <-ctx.Done():
		case <-s.life.Done():
		}
	default:
	}
	var list corev1.EventList
	err := s.client.List(ctx, &list, client.InNamespace(obj.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(obj.GetUID())})
	if err != nil {
		return nil, fmt.Errorf("list the events of %s: %w", store.KeyOf(obj), err)
	}
	// Their times are in whole seconds.
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Compare(versionOf(a.ResourceVersion), versionOf(b.ResourceVersion))
	})
	events := make([]store.Event, len(list.Items))
	for i, event := range list.Items {
		at := cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time)
		events[i] = store.Event{Time: at.UTC(), Type: event.Type, Reason: event.Reason, Message: event.Message, Count: max(int(event.Count), 1)}
	}
	return events, nil
}
