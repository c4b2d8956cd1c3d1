package service

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/wire"
	"github.com/sluice-dev/sluice/operator/store"
)

func (s *service) create(ctx context.Context, request *wire.Request) (*v1alpha1.Actor, error) {
	objs, err := s.admit(request.Objects)
	if err != nil {
		return nil, err
	}
	if len(objs) != 1 || v1alpha1.KindOf(objs[0]) != v1alpha1.KindActor {
		return nil, errors.New("create takes one Actor")
	}
	given := objs[0].(*v1alpha1.Actor)
	if key := store.KeyOf(given); s.store.Get(key) != nil {
		return nil, store.AlreadyExists(key)
	}
	if given.Spec.ForkFrom == "" {
		if err := s.awaitRevision(ctx, store.Beside(given, given.Spec.SourceRef.Kind, given.Spec.SourceRef.Name)); err != nil {
			return nil, err
		}
	}
	next, err := merge(given, nil)
	if err != nil {
		return nil, err
	}
	created, err := s.store.Create(ctx, next)
	if err != nil {
		return nil, err
	}
	return s.awaitCreation(ctx, created.(*v1alpha1.Actor))
}

// awaitRevision returns once a source has a good revision, or with the reason why none is on its way.
func (s *service) awaitRevision(ctx context.Context, key store.Key) error {
	// A build that fails again as before changes its revision and not its source, so both are watched.
	latest := func() store.Key {
		watched := store.Key{Kind: v1alpha1.KindRevision, Namespace: key.Namespace}
		if source := store.Get[v1alpha1.Source](s.store, key); source != nil {
			watched.Name = source.SourceStatus().LatestRevision
		}
		return watched
	}
	for ready := false; !ready; {
		watched := latest()
		err := s.hub.Until(ctx, func() (bool, error) {
			revision, obstacle := actor.RevisionFor(s.store, key)
			if obstacle != nil {
				return false, failure.NotReady(obstacle.Reason, obstacle.Message)
			}
			ready = revision != nil
			return ready || latest() != watched, nil
		}, key, watched)
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitCreation waits for a new actor's first generation. One that fails before it has any state is taken back.
func (s *service) awaitCreation(ctx context.Context, created *v1alpha1.Actor) (*v1alpha1.Actor, error) {
	latest, key := created, store.KeyOf(created)
	err := s.hub.Until(ctx, func() (done bool, err error) {
		if latest, err = store.Latest(s.store, created); err != nil {
			return false, err
		}
		return latest.Status.ObservedGeneration > 0, actor.Failure(latest)
	}, key)
	if err == nil {
		return latest, nil
	}
	if failure.From(err).Reason != "" && latest.Status.Revision == "" {
		if s.store.Delete(ctx, key, created.UID) == nil {
			// The failure is what the caller needs to hear, however this wait ends.
			_ = s.awaitRemoval(ctx, created)
		}
	}
	return nil, err
}

func (s *service) fork(ctx context.Context, request *wire.Request) (struct{}, error) {
	obj, err := s.find(request)
	if err != nil {
		return struct{}{}, err
	}
	parent := obj.(*v1alpha1.Actor)
	fork := &v1alpha1.Actor{
		ObjectMeta: metav1.ObjectMeta{Namespace: parent.Namespace, Name: request.NewName},
		Spec:       v1alpha1.ActorSpec{SourceRef: parent.Spec.SourceRef, ForkFrom: parent.Name, Params: request.Params},
	}
	_, err = s.create(ctx, &wire.Request{Objects: []wire.Object{{Object: fork}}})
	return struct{}{}, err
}

func (s *service) suspend(ctx context.Context, request *wire.Request) (control.SuspendResult, error) {
	outcome, err := s.actors.Suspend(ctx, keyOf(request))
	return control.SuspendResult{ExecProcesses: int(outcome.ExecProcesses)}, err
}

func (s *service) resume(ctx context.Context, request *wire.Request) (struct{}, error) {
	return struct{}{}, s.actors.Resume(ctx, keyOf(request))
}
