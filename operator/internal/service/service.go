// Package service owns the daemon's side of the control API. It works through the store alone, trusts no client, and
// lets no Secret value out.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/wire"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
)

// service has one method for each call. The request's kind and namespace have been checked by then.
type service struct {
	store   store.Store
	hub     *await.Hub
	actors  actor.Requester
	orphans Orphans
	// ledger is nil on a cluster, whose router reports usage.
	ledger *model.Ledger
	// cluster and secrets are nil on one machine.
	cluster Cluster
	secrets *secretReader
}

func keyOf(request *wire.Request) store.Key {
	return store.Key{Kind: request.Kind, Namespace: cmp.Or(request.Namespace, v1alpha1.DefaultNamespace), Name: request.Name}
}

func (s *service) find(request *wire.Request) (v1alpha1.Object, error) {
	obj := s.store.Get(keyOf(request))
	if obj == nil {
		return nil, store.NotFound(keyOf(request))
	}
	return obj, nil
}

// outgoing is the only way by which a stored object becomes part of an answer.
func outgoing(obj v1alpha1.Object) wire.Object {
	if secret, ok := obj.(*corev1.Secret); ok {
		obj = v1alpha1.Redact(secret)
	}
	return wire.Object{Object: obj}
}

func (s *service) get(_ context.Context, request *wire.Request) (wire.Object, error) {
	obj, err := s.find(request)
	return outgoing(obj), err
}

func (s *service) list(_ context.Context, request *wire.Request) ([]wire.Object, error) {
	objs := []wire.Object{}
	for _, obj := range s.store.List(request.Kind, request.Namespace) {
		objs = append(objs, outgoing(obj))
	}
	return objs, nil
}

func (s *service) events(ctx context.Context, request *wire.Request) ([]control.ObjectEvent, error) {
	obj, err := s.find(request)
	if err != nil {
		return nil, err
	}
	stored, err := s.store.Events(ctx, obj)
	events := make([]control.ObjectEvent, len(stored))
	for i, event := range stored {
		events[i] = control.ObjectEvent(event)
	}
	return events, err
}

func (s *service) usage(_ context.Context, request *wire.Request) (model.Report, error) {
	if s.ledger == nil {
		return model.Report{}, errors.New("no model usage is kept here")
	}
	return s.ledger.Report(request.Namespace), nil
}

func (s *service) locate(ctx context.Context, request *wire.Request) (string, error) {
	obj, err := s.find(request)
	if err != nil {
		return "", err
	}
	if request.Wake && request.Kind != v1alpha1.KindActor {
		return "", fmt.Errorf("%s is not an actor: make one with `sluice create`", keyOf(request))
	}
	switch obj := obj.(type) {
	case *v1alpha1.Actor:
		if request.Wake {
			if obj, err = s.actors.Wake(ctx, keyOf(request)); err != nil {
				return "", err
			}
		}
		return workerid.Actor(obj), nil
	case *v1alpha1.AgentSandbox:
		return workerid.Job(obj), nil
	case *v1alpha1.Revision:
		return workerid.BuildOf(obj), nil
	case v1alpha1.Source:
		wanted := revision.Want(s.store, obj)
		if wanted.Obstacle == nil {
			return workerid.Build(obj.GetUID(), wanted.Spec.Inputs), nil
		}
		if latest := s.revisionOf(obj, obj.SourceStatus().LatestRevision); latest != nil {
			return workerid.BuildOf(latest), nil
		}
		return "", failure.NotReady(wanted.Obstacle.Reason, fmt.Sprintf("%s has had no build: %s", keyOf(request), wanted.Obstacle.Message))
	}
	return "", fmt.Errorf("%s has no sandbox: name an actor, an AgentSandbox, a SandboxTemplate, an Agent or a revision", keyOf(request))
}

func (s *service) revisionOf(obj v1alpha1.Object, name string) *v1alpha1.Revision {
	return store.Get[*v1alpha1.Revision](s.store, store.Beside(obj, v1alpha1.KindRevision, name))
}

func (s *service) explain(_ context.Context, request *wire.Request) (policy.Explanation, error) {
	obj, err := s.find(request)
	if err != nil {
		return policy.Explanation{}, err
	}
	effective, err := s.policyOf(obj)
	if err != nil {
		return policy.Explanation{}, err
	}
	return effective.Explain(request.Method, request.URL, time.Now())
}

func (s *service) policyOf(obj v1alpha1.Object) (*policy.Policy, error) {
	switch obj := obj.(type) {
	case *v1alpha1.EgressPolicy:
		return policy.New(0, obj.Rules())
	case *v1alpha1.AgentSandbox:
		// A job that has ended has no grants, and the question is what another run would be allowed.
		return grants.MergeJob(new(grants.OfJob(s.store, obj)))
	case v1alpha1.Source:
		return grants.Merge(new(revision.Want(s.store, obj).Spec), grants.Of(obj))
	case *v1alpha1.Revision:
		return grants.Merge(&obj.Spec, grants.Of(grants.HolderOf(s.store, obj)))
	case *v1alpha1.Actor:
		if bound := s.revisionOf(obj, obj.Status.Revision); bound != nil {
			return s.policyOf(bound)
		}
		return nil, fmt.Errorf("%s has no revision yet, and so no policy: ask about its source", store.KeyOf(obj))
	}
	return nil, fmt.Errorf("%s has no policy: name an actor, an AgentSandbox, a SandboxTemplate, an Agent or an EgressPolicy", store.KeyOf(obj))
}
