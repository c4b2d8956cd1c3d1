// Package workerid owns the names that the operator gives to actors and snapshots on a worker. Their prefixes tell
// them from those of any other user of the worker.
package workerid

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
)

const (
	actorPrefix    = "actor-"
	buildPrefix    = "build-"
	jobPrefix      = "job-"
	goldenPrefix   = "golden-"
	snapshotPrefix = "state-"
)

// Actor returns the id of an actor, for all of its sandboxes.
func Actor(actor *v1alpha1.Actor) string { return actorPrefix + string(actor.UID) }

// Job returns the id of a job on one machine.
func Job(job *v1alpha1.AgentSandbox) string { return jobPrefix + string(job.UID) }

// Build returns the id of the golden builds of a source's runtime inputs. It is known before their images are pinned.
func Build(source types.UID, inputs string) string {
	return buildPrefix + string(source) + "." + inputs
}

// BuildOf returns the id of a revision's golden builds.
func BuildOf(revision *v1alpha1.Revision) string {
	return Build(revision.Spec.SourceUID, revision.Spec.Inputs)
}

// IsBuild reports whether an id is that of a golden build.
func IsBuild(id string) bool { return strings.HasPrefix(id, buildPrefix) }

// IsActor reports whether an id is that of an actor.
func IsActor(id string) bool { return strings.HasPrefix(id, actorPrefix) }

// IsState reports whether a name is that of an actor's snapshot.
func IsState(snapshot string) bool { return strings.HasPrefix(snapshot, snapshotPrefix) }

// Golden returns the name of the golden snapshot that a revision has, or is to have next.
func Golden(revision *v1alpha1.Revision) string {
	if revision.Status.Rebuilds == 0 {
		return goldenPrefix + string(revision.UID)
	}
	return fmt.Sprintf("%s%s.%d", goldenPrefix, revision.UID, revision.Status.Rebuilds)
}

// NewSnapshot returns an unused name for an actor's snapshot.
func NewSnapshot() string { return snapshotPrefix + uuid.NewString() }

// Owners returns the actor, the job or the revisions that an id belongs to. ours is false for an id that someone else chose.
func Owners(r store.Reader, id string) (owners []v1alpha1.Object, ours bool) {
	for _, prefix := range []string{actorPrefix, jobPrefix} {
		if uid, ok := strings.CutPrefix(id, prefix); ok {
			return r.Select(store.WithUID(types.UID(uid))), true
		}
	}
	rest, ok := strings.CutPrefix(id, buildPrefix)
	source, inputs, _ := strings.Cut(rest, ".")
	for _, revision := range store.Select[*v1alpha1.Revision](r, store.RevisionsOf(types.UID(source))) {
		if revision.Spec.Inputs == inputs {
			owners = append(owners, revision)
		}
	}
	return owners, ok
}

// Unreferenced reports whether the operator named a snapshot and no object refers to it.
func Unreferenced(r store.Reader, snapshot string) bool {
	if rest, ok := strings.CutPrefix(snapshot, goldenPrefix); ok {
		uid, _, _ := strings.Cut(rest, ".")
		return !slices.ContainsFunc(store.Select[*v1alpha1.Revision](r, store.WithUID(types.UID(uid))), func(revision *v1alpha1.Revision) bool {
			return snapshot == revision.Status.Snapshot || snapshot == Golden(revision)
		})
	}
	return IsState(snapshot) && r.Count(store.ActorsWithSnapshot(snapshot)) == 0
}
