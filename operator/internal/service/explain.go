package service

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

func (s *service) Explain(ctx context.Context, request *servicev1.ExplainRequest) (*servicev1.ExplainResponse, error) {
	key, err := KeyOf(request.GetRef())
	if err != nil {
		return nil, err
	}
	effective, withheld, err := s.policyAt(ctx, key)
	if err != nil {
		return nil, err
	}
	e, err := effective.Explain(request.GetMethod(), request.GetUrl(), time.Now())
	if withheld != nil {
		e.Detail, e.Fix = withheld.Message, ""
	}
	return &servicev1.ExplainResponse{
		Allowed: e.Allowed, Rule: e.Rule, Origin: e.Origin, Intercepted: e.Intercepted, Headers: e.Headers,
		Cause: string(e.Cause), Detail: e.Detail, Fix: e.Fix,
	}, invalidArgument(err)
}

// policyAt also says why the grants of a pod are withheld, which no status of Sluice's would show.
func (s *service) policyAt(ctx context.Context, key store.Key) (*policy.Policy, *v1alpha1.Withheld, error) {
	if key.Kind == KindPod {
		pod, err := s.Platform.Pod(ctx, key)
		if err != nil {
			return nil, nil, err
		}
		granted := grants.OfPod(s.Store, pod)
		effective, err := grants.Merge(nil, &granted)
		return effective, granted.Withheld, err
	}
	obj, err := s.get(key)
	if err != nil {
		return nil, nil, err
	}
	effective, err := s.policyOf(obj)
	return effective, nil, err
}

func (s *service) policyOf(obj v1alpha1.Object) (*policy.Policy, error) {
	switch obj := obj.(type) {
	case *v1alpha1.EgressPolicy:
		return policy.New(0, obj.Rules())
	case *v1alpha1.AgentSandbox:
		// A job that has ended has no grants, and the question is what another run would be allowed.
		return grants.Merge(nil, new(grants.OfJob(s.Store, obj)))
	case v1alpha1.Source:
		return grants.Merge(new(revision.Want(s.Store, obj).Spec), grants.Of(obj))
	case *v1alpha1.Revision:
		return grants.Merge(&obj.Spec, grants.Of(grants.HolderOf(s.Store, obj)))
	case *v1alpha1.Actor:
		if bound := s.Store.Get(store.Beside(obj, v1alpha1.KindRevision, obj.Status.Revision)); bound != nil {
			return s.policyOf(bound)
		}
		return nil, failure.New(codes.FailedPrecondition, "%s has no revision yet, and so no policy", store.KeyOf(obj)).WithRemedy("ask about its source")
	}
	return nil, failure.New(codes.InvalidArgument, "%s has no policy", store.KeyOf(obj)).
		WithRemedy("name an actor, an AgentSandbox, a SandboxTemplate, an Agent or an EgressPolicy")
}
