package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/gateways"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/store"
)

// noticeTimeout bounds the wait of a call that did not ask to wait.
const noticeTimeout = 2 * time.Second

// settle waits until the sources that depend on keys have noticed their present state, so that no later reader is
// misled by a condition from before. With inForce it also waits until their actors have acknowledged it.
func (s *service) settle(ctx context.Context, keys []store.Key, inForce bool) error {
	if inForce {
		return s.awaitDependents(ctx, keys, true)
	}
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	// Nothing was promised beyond the write, which is done.
	_ = s.awaitDependents(ctx, keys, false)
	return nil
}

func (s *service) awaitDependents(ctx context.Context, keys []store.Key, inForce bool) error {
	dependents := sets.New[store.Key]()
	for _, key := range keys {
		dependents.Insert(s.dependents(key)...)
	}
	// A gateway comes first, since the hops to it follow from its status.
	for key := range dependents {
		if err := s.awaitGateway(ctx, key); err != nil {
			return err
		}
	}
	for key := range dependents {
		if err := s.awaitHolder(ctx, key, inForce); err != nil {
			return err
		}
	}
	var errs []error
	for _, key := range keys {
		if inForce && key.Kind == v1alpha1.KindEgressPolicy {
			errs = append(errs, s.awaitEnforced(ctx, key))
		}
	}
	return errors.Join(errs...)
}

// dependents returns the objects that a change of key bears on, ordered by name.
func (s *service) dependents(key store.Key) []store.Key {
	var keys []store.Key
	for _, referrer := range s.store.Select(store.Referrers(key)) {
		if revision, ok := referrer.(*v1alpha1.Revision); ok && key.Kind == v1alpha1.KindModelGateway {
			referrer = grants.HolderOf(s.store, revision)
		}
		keys = append(keys, store.KeyOf(referrer))
	}
	slices.SortFunc(keys, func(a, b store.Key) int { return strings.Compare(a.String(), b.String()) })
	if key.Kind.IsSource() || key.Kind == v1alpha1.KindAgentSandbox || key.Kind == v1alpha1.KindModelGateway {
		keys = slices.Insert(keys, 0, key)
	}
	return keys
}

// awaitGateway returns at once for a key of any other kind.
func (s *service) awaitGateway(ctx context.Context, key store.Key) error {
	return s.hub.Until(ctx, func() (bool, error) {
		gateway := store.Get[*v1alpha1.ModelGateway](s.store, key)
		return gateway == nil || gateway.DeletionTimestamp != nil || gateways.Current(s.store, gateway), nil
	}, key)
}

// awaitHolder judges by the inputs that the grants record, and never by a condition, which may be from before.
func (s *service) awaitHolder(ctx context.Context, key store.Key, inForce bool) error {
	first := s.store.Get(key)
	// target is the first version seen to reflect the change. Later changes do not prolong the wait.
	var target int64
	err := s.hub.Until(ctx, func() (bool, error) {
		holder := s.store.Get(key)
		if !grants.IsHolder(s.store, holder) || first == nil || holder.GetUID() != first.GetUID() {
			return true, nil
		}
		source, _ := holder.(v1alpha1.Source)
		noticed := source == nil || source.GetDeletionTimestamp() != nil || revision.Observed(s.store, source)
		if target == 0 && grants.Current(s.store, holder) {
			target = grants.Of(holder).Version
		}
		return noticed && target > 0 && (!inForce || grants.Of(holder).AppliedVersion >= target), nil
	}, key)
	if _, ok := first.(v1alpha1.Source); err != nil || !ok || s.store.Count(store.WithUID(first.GetUID())) > 0 {
		return err
	}
	// The source went meanwhile, and its revisions now hold what its actors have.
	for _, orphan := range s.store.Select(store.RevisionsOf(first.GetUID())) {
		if err := s.awaitHolder(ctx, store.KeyOf(orphan), inForce); err != nil {
			return err
		}
	}
	return nil
}

// awaitEnforced waits for a policy's condition to catch up, unless a later change has set it back again.
func (s *service) awaitEnforced(ctx context.Context, key store.Key) error {
	return s.hub.Until(ctx, func() (bool, error) {
		p := store.Get[*v1alpha1.EgressPolicy](s.store, key)
		if p == nil {
			return true, nil
		}
		shown := condition.Get(p.Status.Conditions, v1alpha1.ConditionEnforced)
		reason, _ := grants.Enforcement(s.store, p)
		// On a cluster the condition speaks for pods too, and one of those may have a fault that no source has.
		final := shown.Reason == reason || s.cluster != nil && shown.Reason != v1alpha1.ReasonApplying
		return reason == v1alpha1.ReasonApplying || shown.ObservedGeneration == p.Generation && final, nil
	}, append(s.dependents(key), key)...)
}

// warn adds to results what keeps their grants from working. Each source is reported once, by preference on itself.
func (s *service) warn(results []control.Applied) {
	reported := sets.New[store.Key]()
	for _, own := range []bool{true, false} {
		for i := range results {
			result := &results[i]
			subject := store.Key{Kind: result.Kind, Namespace: result.Namespace, Name: result.Name}
			for _, key := range s.dependents(subject) {
				source := store.Get[v1alpha1.Grantee](s.store, key)
				if source != nil && (key == subject) == own && !reported.Has(key) {
					reported.Insert(key)
					result.Warnings = append(result.Warnings, warnings(source)...)
				}
			}
		}
	}
}

func warnings(source v1alpha1.Grantee) []string {
	var all []string
	key, persisted := store.KeyOf(source), grants.Of(source)
	if w := persisted.Withheld; w != nil {
		all = append(all, fmt.Sprintf("%s: %s: %s", key, w.Reason, w.Message))
	}
	for _, secret := range persisted.Secrets {
		if secret.ResourceVersion == "" {
			all = append(all, fmt.Sprintf("%s: Secret/%s does not exist, so requests that need it get a 503", key, secret.Name))
		}
	}
	return all
}
