package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

func (s *service) ListOrphans(ctx context.Context, _ *servicev1.ListOrphansRequest) (*servicev1.ListOrphansResponse, error) {
	found, err := s.Orphans.Find(ctx)
	response := &servicev1.ListOrphansResponse{}
	for _, orphan := range found {
		response.Orphans = append(response.Orphans, orphan.Message())
	}
	return response, err
}

func (s *service) PruneOrphans(ctx context.Context, request *servicev1.PruneOrphansRequest) (*servicev1.PruneOrphansResponse, error) {
	outcomes, err := s.Orphans.Prune(ctx, request.GetOtherInstallations())
	return &servicev1.PruneOrphansResponse{Outcomes: outcomes}, err
}

// RecoverOrphans asks for each orphan through an actor's spec, so it can be interrupted and repeated.
func (s *service) RecoverOrphans(ctx context.Context, request *servicev1.RecoverOrphansRequest) (*servicev1.RecoverOrphansResponse, error) {
	found, err := s.Orphans.Find(ctx)
	if err != nil {
		return nil, err
	}
	claimants := map[string]*v1alpha1.Actor{}
	for _, obj := range s.Store.List(v1alpha1.KindActor, "") {
		asking := obj.(*v1alpha1.Actor)
		claimants[cmp.Or(asking.Spec.RecoverFrom, asking.Status.RecoveredFrom)] = asking
	}
	// handled holds the ids that have been given their newest state, and origins the snapshots that sandboxes and files came from.
	handled, origins := sets.New[string](), sets.New[string]()
	// byGolden holds the first record that was recovered on each golden snapshot.
	byGolden := map[string]orphans.Owner{}
	var outcomes []*servicev1.OrphanOutcome
	for _, orphan := range found {
		if !orphan.Live() && orphan.Kind != servicev1.Orphan_SNAPSHOT {
			continue
		}
		if orphan.Owner.Checkpoint != "" {
			outcomes = append(outcomes, s.recoverCheckpoint(ctx, orphan))
			continue
		}
		id := orphan.Owner.ID
		if origins.Has(orphan.Name) && (handled.Has(id) || orphans.ActorOf(s.Store, orphan) != nil && !orphan.Returns) {
			continue
		}
		orphan.Returns = orphan.Returns && !handled.Has(id)
		sibling, hasSibling := byGolden[orphan.Owner.Golden]
		if hasSibling && orphan.Namespace == "" {
			// It names no owner, and the store has had its revision only since the search.
			orphan.Namespace, orphan.Owner.RevisionSpec = sibling.Namespace, sibling.RevisionSpec
		}
		orphan.Namespace = cmp.Or(orphan.Namespace, request.GetNamespace(), v1alpha1.DefaultNamespace)
		outcome := s.recoverOne(ctx, orphan, claimants[orphan.Name])
		if outcome.Done && !hasSibling && orphan.Owner.Golden != "" {
			byGolden[orphan.Owner.Golden] = orphan.Owner
		}
		if handled.Insert(id); outcome.Done && orphan.Live() && !orphan.OtherInstallation {
			origins.Insert(orphan.Owner.From)
		}
		outcomes = append(outcomes, outcome)
	}
	return &servicev1.RecoverOrphansResponse{Outcomes: outcomes}, ctx.Err()
}

// recoverOne takes claimant, which may be nil, for the actor that an earlier call made of the orphan.
func (s *service) recoverOne(ctx context.Context, orphan orphans.Orphan, claimant *v1alpha1.Actor) *servicev1.OrphanOutcome {
	outcome := &servicev1.OrphanOutcome{Orphan: orphan.Message()}
	var err error
	switch returning := orphans.ActorOf(s.Store, orphan); {
	case orphan.Refusal() != "":
		err = errors.New(orphan.Refusal())
	case claimant != nil && claimant.Status.RecoveredFrom == orphan.Name && orphan.OtherInstallation:
		// Its actor has moved on, and left it to the installation that made it.
		outcome.Orphan.Actor, outcome.Note = claimant.Name, "it was recovered before"
		return outcome
	case claimant != nil && claimant.Status.RecoveredFrom != orphan.Name && claimant.Namespace == orphan.Namespace:
	case orphan.Returns && returning != nil:
		claimant, err = store.Mutate(ctx, s.Store, returning, func(a *v1alpha1.Actor) { a.Spec.RecoverFrom = orphan.Name })
	default:
		if outcome.Note, err = s.recoverSource(ctx, orphan); err == nil {
			claimant, err = s.createClaimant(ctx, orphan)
		}
	}
	if err == nil {
		outcome.Orphan.Actor = claimant.Name
		err = s.awaitRecovery(ctx, claimant)
	}
	return concluded(outcome, err)
}

// recoverCheckpoint makes a checkpoint again of the snapshot that was taken for it.
func (s *service) recoverCheckpoint(ctx context.Context, orphan orphans.Orphan) *servicev1.OrphanOutcome {
	outcome := &servicev1.OrphanOutcome{Orphan: orphan.Message()}
	key := store.Key{Kind: v1alpha1.KindCheckpoint, Namespace: orphan.Namespace, Name: orphan.Owner.Checkpoint}
	if s.Store.Get(key) != nil {
		const longestStem = 200
		key.Name = strings.TrimRight(key.Name[:min(len(key.Name), longestStem)], ".") + "-recovered-" + workerid.Digest([]byte(orphan.Name))
	}
	var err error
	if outcome.Note, err = s.recoverSource(ctx, orphan); err == nil {
		_, err = s.createCheckpoint(ctx, &v1alpha1.Checkpoint{
			ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: orphan.Owner.Labels},
			Spec:       v1alpha1.CheckpointSpec{ActorRef: v1alpha1.ActorRef{Name: orphan.Actor}, RecoverFrom: orphan.Name},
		})
	}
	outcome.Orphan.Checkpoint = key.Name
	return concluded(outcome, err)
}

func concluded(outcome *servicev1.OrphanOutcome, err error) *servicev1.OrphanOutcome {
	if outcome.Done, outcome.Failed = err == nil, err != nil; err != nil {
		outcome.Note = err.Error()
	}
	return outcome
}

// recoverSource makes a source again that the store has lost, so that applying its manifest gives its actors their grants.
// Until then it has none, since the record of an orphan may be older than a revocation.
func (s *service) recoverSource(ctx context.Context, orphan orphans.Orphan) (note string, err error) {
	spec := orphan.Owner.RevisionSpec
	key := store.Key{Kind: spec.SourceRef.Kind, Namespace: orphan.Namespace, Name: spec.SourceRef.Name}
	known := s.Store.Get(store.Key{Kind: v1alpha1.KindRevision, Namespace: key.Namespace, Name: orphan.Owner.Revision}) != nil
	if !orphan.Owner.HasSource || known || s.Store.Get(key) != nil {
		return "", nil
	}
	meta := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
	var source v1alpha1.Object = &v1alpha1.SandboxTemplate{ObjectMeta: meta, Spec: spec.Template()}
	if key.Kind == v1alpha1.KindAgent {
		source = &v1alpha1.Agent{ObjectMeta: meta, Spec: v1alpha1.AgentSpec{
			TemplateRef: v1alpha1.LocalRef{Name: orphan.Owner.Template}, Integrations: spec.Integrations,
		}}
	}
	store.Hold(source)
	_, err = s.Store.Create(ctx, source)
	return fmt.Sprintf("%s was made again with no policies: apply its manifest to grant them", key), err
}

func (s *service) createClaimant(ctx context.Context, orphan orphans.Orphan) (*v1alpha1.Actor, error) {
	claimant := &v1alpha1.Actor{
		ObjectMeta: metav1.ObjectMeta{Namespace: orphan.Namespace, Name: s.freeName(orphan), Labels: orphan.Owner.Labels},
		Spec:       v1alpha1.ActorSpec{SourceRef: orphan.Owner.RevisionSpec.SourceRef, State: v1alpha1.StateSuspended, RecoverFrom: orphan.Name},
	}
	if orphan.Kind == servicev1.Orphan_SANDBOX {
		claimant.Spec.State = v1alpha1.StateRunning
	}
	store.Hold(claimant)
	created, err := s.Store.Create(ctx, claimant)
	if err != nil {
		return nil, err
	}
	return created.(*v1alpha1.Actor), nil
}

// freeName returns the name that the orphan's actor had or, where that is unknown or taken, one that says it is recovered.
func (s *service) freeName(orphan orphans.Orphan) string {
	const longestStem = 40
	name, stem := orphan.Actor, orphan.Actor[:min(len(orphan.Actor), longestStem)]+"-recovered"
	if len(validation.IsDNS1123Label(name)) > 0 {
		id := strings.TrimSuffix(orphan.Name, snapshotkey.NameSuffix)
		name, stem = "recovered-"+strings.ToLower(id[max(len(id)-8, 0):]), "recovered"
	}
	for n := 1; s.Store.Get(store.Key{Kind: v1alpha1.KindActor, Namespace: orphan.Namespace, Name: name}) != nil; n++ {
		if name = stem; n > 1 {
			name = fmt.Sprint(stem, "-", n)
		}
	}
	return name
}

func (s *service) awaitRecovery(ctx context.Context, claimant *v1alpha1.Actor) error {
	name := claimant.Spec.RecoverFrom
	return s.Hub.Until(ctx, func() (bool, error) {
		latest, err := store.Latest(s.Store, claimant)
		switch status := latest.Status; {
		case err != nil:
			return false, err
		case status.RecoveredFrom != name && status.Phase == v1alpha1.ActorPending:
			return false, actor.Failure(latest)
		case status.RecoveredFrom != name:
			return false, nil
		case claimant.Status.Revision != "" && status.Snapshot != name:
			return false, fmt.Errorf("%s has newer state by now: run `sluice recover` again", store.KeyOf(latest))
		}
		hasPolicy := latest.Status.Phase != v1alpha1.ActorRunning || latest.Status.PolicyVersion > 0
		return latest.Status.ObservedGeneration >= claimant.Generation && hasPolicy, actor.Failure(latest)
	}, store.KeyOf(claimant))
}
