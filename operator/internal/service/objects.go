package service

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// KeyOf returns the key that a request names, which may be a pod's.
func KeyOf(ref *servicev1.ObjectRef) (key store.Key, err error) {
	key = store.Key{Kind: KindPod, Namespace: cmp.Or(ref.GetNamespace(), v1alpha1.DefaultNamespace), Name: ref.GetName()}
	if word := strings.ToLower(ref.GetKind()); word != KindPod.Singular() && word != KindPod.Plural() {
		key.Kind, err = v1alpha1.ParseKind(ref.GetKind())
	}
	if err == nil && key.Name == "" {
		err = fmt.Errorf("the request names no %s", key.Kind.Singular())
	}
	return key, invalidArgument(err)
}

// Filter is a servicev1.Filter that has been parsed. An empty namespace or name matches all.
type Filter struct {
	store.Key
	Labels labels.Selector
}

// ParseFilter reads the filter of a request.
func ParseFilter(given *servicev1.Filter) (f Filter, err error) {
	f.Namespace, f.Name = given.GetNamespace(), given.GetName()
	if f.Labels, err = labels.Parse(given.GetLabelSelector()); err != nil {
		return f, failure.New(codes.InvalidArgument, "%q is not a label selector: %w", given.GetLabelSelector(), err)
	}
	f.Kind, err = v1alpha1.ParseKind(given.GetKind())
	return f, invalidArgument(err)
}

func (f Filter) covers(key store.Key) bool {
	return key.Kind == f.Kind && cmp.Or(f.Namespace, key.Namespace) == key.Namespace && cmp.Or(f.Name, key.Name) == key.Name
}

func (f Filter) matches(obj v1alpha1.Object) bool {
	return f.covers(store.KeyOf(obj)) && f.Labels.Matches(labels.Set(obj.GetLabels()))
}

func (s *service) get(key store.Key) (v1alpha1.Object, error) {
	if key.Kind == KindPod {
		return nil, failure.New(codes.InvalidArgument, "%s is not one of Sluice's objects", key).WithRemedy("use kubectl")
	}
	if obj := s.Store.Get(key); obj != nil {
		return obj, nil
	}
	return nil, store.NotFound(key)
}

func (s *service) find(ref *servicev1.ObjectRef) (v1alpha1.Object, error) {
	key, err := KeyOf(ref)
	if err != nil {
		return nil, err
	}
	return s.get(key)
}

// encode is the only way by which a stored object becomes part of a response.
func encode(obj v1alpha1.Object) (*servicev1.Object, error) {
	if secret, ok := obj.(*corev1.Secret); ok {
		obj = v1alpha1.Redact(secret)
	}
	return servicev1.Encode(obj)
}

// encoded is encode for the result of a lookup.
func encoded(obj v1alpha1.Object, err error) (*servicev1.Object, error) {
	if err != nil {
		return nil, err
	}
	return encode(obj)
}

func (s *service) Get(_ context.Context, request *servicev1.GetRequest) (*servicev1.GetResponse, error) {
	obj, err := encoded(s.find(request.GetRef()))
	return &servicev1.GetResponse{Object: obj}, err
}

func (s *service) List(_ context.Context, request *servicev1.ListRequest) (*servicev1.ListResponse, error) {
	filter, err := ParseFilter(request.GetFilter())
	if err != nil {
		return nil, err
	}
	response := &servicev1.ListResponse{}
	for _, obj := range s.Store.List(filter.Kind, filter.Namespace) {
		if filter.matches(obj) {
			message, err := encode(obj)
			if err != nil {
				return nil, err
			}
			response.Objects = append(response.Objects, message)
		}
	}
	return response, nil
}

func (s *service) ListEvents(ctx context.Context, request *servicev1.ListEventsRequest) (*servicev1.ListEventsResponse, error) {
	obj, err := s.find(request.GetRef())
	if err != nil {
		return nil, err
	}
	events, err := s.Store.Events(ctx, obj)
	response := &servicev1.ListEventsResponse{}
	for _, e := range events {
		response.Events = append(response.Events, &servicev1.Event{
			Time: timestamppb.New(e.Time), Type: e.Type, Reason: e.Reason, Message: printable.Text(e.Message), Count: int32(e.Count),
		})
	}
	return response, err
}

func (s *service) Delete(ctx context.Context, request *servicev1.DeleteRequest) (*servicev1.DeleteResponse, error) {
	obj, err := s.find(request.GetRef())
	if err != nil {
		return nil, err
	}
	key := store.KeyOf(obj)
	if uid := request.GetUid(); uid != "" && uid != string(obj.GetUID()) {
		return nil, store.NotFound(key)
	}
	if key.Kind == v1alpha1.KindRevision {
		return nil, failure.New(codes.InvalidArgument, "%s goes by itself once no source or actor uses it", key).WithRemedy("delete or edit those")
	}
	if err := s.Store.Delete(ctx, key, obj.GetUID()); err != nil {
		return nil, err
	}
	if request.GetWait() {
		err = s.awaitRemoval(ctx, obj)
	}
	if err == nil {
		_, err = s.awaitChange(ctx, []store.Key{key}, request.GetWait())
	}
	if err != nil {
		return nil, fmt.Errorf("%s is deleted, but that is not yet in force: %w", key, err)
	}
	message, err := encode(obj)
	return &servicev1.DeleteResponse{Object: message}, err
}

func (s *service) awaitRemoval(ctx context.Context, obj v1alpha1.Object) error {
	return s.Hub.Until(ctx, func() (bool, error) { return s.Store.Count(store.WithUID(obj.GetUID())) == 0, nil }, store.KeyOf(obj))
}
