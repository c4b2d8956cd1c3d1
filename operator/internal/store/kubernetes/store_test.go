//go:build cluster

package kubernetes_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/operator/api/clientset"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/kubernetes"
)

const ns = v1alpha1.DefaultNamespace

func actorNamed(name string) *v1alpha1.Actor {
	return &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Spec: v1alpha1.ActorSpec{ForkFrom: "parent"}}
}

func create(t *testing.T, s store.Store, actor *v1alpha1.Actor) *v1alpha1.Actor {
	created, err := s.Create(t.Context(), actor)
	require.NoError(t, err)
	return created.(*v1alpha1.Actor)
}

func raw(t *testing.T, text string) *unstructured.Unstructured {
	obj := new(unstructured.Unstructured)
	require.NoError(t, yaml.Unmarshal([]byte(text), obj))
	obj.SetNamespace(ns)
	return obj
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, time.Millisecond)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// withWatches returns a store whose watches never reach the server. answer gives the body of each.
func withWatches(t *testing.T, answer func(*http.Request) io.Reader) *kubernetes.Store {
	return open(t, faultyWatches(config, answer), actorsOnly)
}

func faultyWatches(config *rest.Config, answer func(*http.Request) io.Reader) *rest.Config {
	faulty := rest.CopyConfig(config)
	faulty.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if !req.URL.Query().Has("watch") {
				return next.RoundTrip(req)
			}
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(answer(req))}, nil
		})
	})
	return faulty
}

func silence(*http.Request) io.Reader {
	reader, _ := io.Pipe()
	return reader
}

func TestEveryWriteIsInTheCacheAndItsIndexWhenItReturns(t *testing.T) {
	s := emptyStore(t)
	held := actorNamed("a")
	store.Hold(held)
	actor, key := create(t, s, held), store.KeyOf(held)
	assert.Equal(t, actor, s.Get(key))
	_, err := s.Create(t.Context(), held)
	assert.True(t, apierrors.IsAlreadyExists(err), err)

	_, err = store.MutateStatus(t.Context(), s, actor, func(a *v1alpha1.Actor) { a.Status.Snapshot = "one" })
	require.NoError(t, err)
	assert.Equal(t, 1, s.Count(store.WithSnapshot("one")))
	_, err = s.Update(t.Context(), actor)
	assert.True(t, apierrors.IsConflict(err), err)

	assert.True(t, apierrors.IsNotFound(s.Delete(t.Context(), key, "another")))
	require.NoError(t, s.Delete(t.Context(), key, actor.UID))
	assert.NotNil(t, s.Get(key).GetDeletionTimestamp())
	_, err = store.Mutate(t.Context(), s, actor, store.Unhold)
	require.NoError(t, err)
	assert.Nil(t, s.Get(key))
	assert.Zero(t, s.Count(store.WithSnapshot("one")))
}

func TestMutationsThroughTwoStoresAllCountAndArriveInOrder(t *testing.T) {
	stores := []store.Store{emptyStore(t), nil}
	actor := create(t, stores[0], actorNamed("a"))
	stores[1] = open(t, config, kubernetes.Options{})
	var mu sync.Mutex
	var seen []int64
	defer stores[0].Watch(func(change store.Change) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, change.New.(*v1alpha1.Actor).Spec.Attempt)
	})()
	var group errgroup.Group
	for i := range 10 {
		group.Go(func() error {
			_, err := store.Mutate(t.Context(), stores[i%2], actor, func(a *v1alpha1.Actor) { a.Spec.Attempt++ })
			return err
		})
	}
	require.NoError(t, group.Wait())
	eventually(t, func() bool {
		mu.Lock()
		defer mu.Unlock()
		assert.IsIncreasing(t, seen)
		return len(seen) > 0 && seen[len(seen)-1] == 10
	})
}

func TestWritesAndRefreshCatchUpWhenTheWatchIsSilent(t *testing.T) {
	other := emptyStore(t)
	s := withWatches(t, silence)
	first := create(t, s, actorNamed("a"))
	key := store.KeyOf(first)
	require.NotNil(t, s.Get(key))

	var changes []store.Change
	defer s.Watch(func(change store.Change) { changes = append(changes, change) })()
	require.NoError(t, other.Delete(t.Context(), key, first.UID))
	second := create(t, other, actorNamed("a"))
	assert.Equal(t, first, s.Get(key))
	require.NoError(t, s.Refresh(t.Context()))
	assert.Equal(t, []store.Change{{Old: first}, {New: second}}, changes)
}

func TestSyncShowsWhatOthersHaveJustWrittenThoughTheWatchIsSilent(t *testing.T) {
	other := emptyStore(t)
	s := withWatches(t, silence)
	created := create(t, other, actorNamed("a"))
	key := store.KeyOf(created)
	require.NoError(t, s.Sync(t.Context(), []store.Key{{Kind: key.Kind, Namespace: key.Namespace, Name: "b"}}))
	assert.Nil(t, s.Get(key), "nothing that was asked for was behind")
	require.NoError(t, s.Sync(t.Context(), []store.Key{key}))
	assert.NotNil(t, s.Get(key))

	require.NoError(t, other.Delete(t.Context(), key, created.UID))
	require.NoError(t, s.Sync(t.Context(), []store.Key{{Kind: key.Kind}}))
	assert.Nil(t, s.Get(key))
}

func TestAnExpiredWatchIsFollowedByAList(t *testing.T) {
	other := emptyStore(t)
	s := withWatches(t, func(*http.Request) io.Reader {
		return strings.NewReader(`{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
	})
	key := store.KeyOf(create(t, other, actorNamed("a")))
	eventually(t, func() bool { return s.Get(key) != nil })
}

func TestAFinalizerDoesNotRespellTheSpec(t *testing.T) {
	s := emptyStore(t)
	require.NoError(t, admin.Create(t.Context(), raw(t, `{apiVersion: sluice.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: t},
  spec: {idleTimeout: 5m, containers: [{name: a, image: r.test/a, args: [], resources: {cpu: 1000m}}]}}`)))
	require.NoError(t, s.Refresh(t.Context()))
	held, err := store.Mutate(t.Context(), s, s.List(v1alpha1.KindSandboxTemplate, ns)[0], store.Hold)
	require.NoError(t, err)
	assert.Equal(t, []string{v1alpha1.Finalizer}, held.GetFinalizers())
	assert.EqualValues(t, 1, held.GetGeneration())
}

func TestAnObjectThatCannotBeReadHidesNoOther(t *testing.T) {
	s := emptyStore(t)
	const pool = "{apiVersion: sluice.dev/v1alpha1, kind: WorkerPool, "
	require.ErrorContains(t, admin.Create(t.Context(), raw(t, pool+`metadata: {name: bad}, spec: {resources: {limits: {cpu: "1e1.5"}}}}`)), "cpu")
	// The API server takes a time in lower case, which Go cannot parse.
	bad := raw(t, pool+`metadata: {name: bad}}`)
	require.NoError(t, admin.Create(t.Context(), bad))
	require.NoError(t, admin.Status().Patch(t.Context(), bad, client.RawPatch(types.MergePatchType, []byte(`{"status": {"conditions": [
		{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2027-01-31t00:00:00z"}]}}`))))
	require.NoError(t, admin.Create(t.Context(), raw(t, pool+`metadata: {name: good}}`)))
	for _, s := range []store.Store{s, open(t, config, kubernetes.Options{})} {
		eventually(t, func() bool {
			return s.Get(store.Key{Kind: v1alpha1.KindWorkerPool, Namespace: ns, Name: "good"}) != nil
		})
		assert.Len(t, s.List(v1alpha1.KindWorkerPool, ""), 1)
	}
}

func TestOnlySecretsWithTheLabelAreSeen(t *testing.T) {
	all := emptyStore(t)
	label := labels.Set{"sluice": "yes"}
	s := open(t, config, kubernetes.Options{SecretSelector: label.AsSelector()})
	_, err := all.Apply(t.Context(), []v1alpha1.Object{
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "private"}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "shared", Labels: label}},
	})
	require.NoError(t, err)
	shared := store.Key{Kind: v1alpha1.KindSecret, Namespace: ns, Name: "shared"}
	eventually(t, func() bool { return s.Get(shared) != nil })
	assert.Len(t, s.List(v1alpha1.KindSecret, ""), 1)

	_, err = store.Mutate(t.Context(), all, all.Get(shared), func(secret v1alpha1.Object) { secret.SetLabels(nil) })
	require.NoError(t, err)
	eventually(t, func() bool { return s.Get(shared) == nil })
}

func TestApplyStoresNothingIfTheServerRefusesAnything(t *testing.T) {
	s := emptyStore(t)
	homeless := actorNamed("c")
	homeless.Namespace = "nowhere"
	_, err := s.Apply(t.Context(), []v1alpha1.Object{actorNamed("a"), actorNamed("parent"), homeless})
	require.ErrorContains(t, err, "fork of itself")
	require.ErrorContains(t, err, "kubectl create namespace")
	for _, err := range err.(interface{ Unwrap() []error }).Unwrap() {
		assert.False(t, apierrors.IsNotFound(err), "callers would try again for ever")
	}
	require.NoError(t, s.Refresh(t.Context()))
	assert.Empty(t, s.List(v1alpha1.KindActor, ""))
}

func TestEventsAreKubernetesEventsAndRepeatsAreCounted(t *testing.T) {
	s := emptyStore(t)
	actor := create(t, s, actorNamed("a"))
	s.Record(actor, corev1.EventTypeNormal, "Started", "one")
	s.Record(actor, corev1.EventTypeWarning, "Failed", "two")
	s.Record(actor, corev1.EventTypeWarning, "Failed", "two")
	events, err := s.Events(t.Context(), actor)
	require.NoError(t, err)
	for i := range events {
		events[i].Time = time.Time{}
	}
	assert.Equal(t, []store.Event{
		{Type: corev1.EventTypeNormal, Reason: "Started", Message: "one", Count: 1},
		{Type: corev1.EventTypeWarning, Reason: "Failed", Message: "two", Count: 2},
	}, events)
}

func TestTypedClient(t *testing.T) {
	emptyStore(t)
	ctx := t.Context()
	typed, err := clientset.NewForConfig(config)
	require.NoError(t, err)
	actors := typed.Actors(ns)
	actor, err := actors.Create(ctx, actorNamed("a"), metav1.CreateOptions{})
	require.NoError(t, err)
	changes, err := actors.Watch(ctx, metav1.ListOptions{ResourceVersion: actor.ResourceVersion})
	require.NoError(t, err)
	defer changes.Stop()
	actor.Status.Phase = v1alpha1.ActorRunning
	_, err = actors.UpdateStatus(ctx, actor, metav1.UpdateOptions{})
	require.NoError(t, err)
	change := <-changes.ResultChan()
	assert.Equal(t, watch.Modified, change.Type)
	assert.Equal(t, v1alpha1.ActorRunning, change.Object.(*v1alpha1.Actor).Status.Phase)

	all := metav1.ListOptions{}
	require.NoError(t, errors.Join(failure(typed.EgressPolicies("").List(ctx, all)), failure(typed.WorkerPools("").List(ctx, all)),
		failure(typed.SandboxTemplates("").List(ctx, all)), failure(typed.Agents("").List(ctx, all)), failure(typed.Revisions("").List(ctx, all))))
}

func failure[T any](_ T, err error) error { return err }
