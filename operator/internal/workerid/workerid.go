// Package workerid owns the names that the operator gives to actors and snapshots on a worker. Their prefixes tell
// them from those of any other user of the worker.
package workerid

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	actorPrefix    = "actor-"
	buildPrefix    = "build-"
	jobPrefix      = "job-"
	goldenPrefix   = "golden-"
	snapshotPrefix = "state-"
)

// Actor returns the id of an actor, for all of its sandboxes.
func Actor(actor *v1alpha1.Actor) string {
	return cmp.Or(actor.Status.SandboxID, actorPrefix+string(actor.UID))
}

// UID returns the UID that the id of an actor or a job was made from.
func UID(id string) string {
	_, uid, _ := strings.Cut(id, "-")
	return uid
}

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

// IsSandbox reports whether a name is the id of an actor, a job or a golden build.
func IsSandbox(id string) bool { return IsActor(id) || IsBuild(id) || strings.HasPrefix(id, jobPrefix) }

// IsActor reports whether an id is that of an actor.
func IsActor(id string) bool { return strings.HasPrefix(id, actorPrefix) }

// IsState reports whether a name is that of an actor's snapshot.
func IsState(snapshot string) bool { return strings.HasPrefix(snapshot, snapshotPrefix) }

// IsGolden reports whether a name is that of a golden snapshot.
func IsGolden(snapshot string) bool { return strings.HasPrefix(snapshot, goldenPrefix) }

// Golden returns the name of the golden snapshot that a revision has, or is to have next.
func Golden(revision *v1alpha1.Revision) string {
	name := goldenPrefix + string(revision.UID)
	if revision.Status.Rebuilds > 0 {
		name = fmt.Sprintf("%s.%d", name, revision.Status.Rebuilds)
	}
	// The first release's names have no suffix.
	if name == revision.Status.Snapshot {
		return name
	}
	return name + snapshotkey.NameSuffix
}

// Digest returns twelve digits of a hash, for use in a name. They need only tell apart a few things, such as the
// revisions of one source.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// NewSnapshot returns an unused name for an actor's snapshot, which workers read from a bucket only if it is encrypted.
// Use workers.Set.NewSnapshot, which knows whether the sandbox's worker encrypts.
func NewSnapshot() string { return NewPlainSnapshot() + snapshotkey.NameSuffix }

// NewPlainSnapshot is NewSnapshot for a worker of the first release.
func NewPlainSnapshot() string { return snapshotPrefix + uuid.NewString() }

// Owners returns the actor, the job or the revisions that an id belongs to.
func Owners(r store.Reader, id string) (owners []v1alpha1.Object) {
	rest, build := strings.CutPrefix(id, buildPrefix)
	if !build {
		return append(r.Select(store.ActorWithSandbox(id)), r.Select(store.WithUID(types.UID(UID(id))))...)
	}
	source, inputs, _ := strings.Cut(rest, ".")
	for _, revision := range store.Select[*v1alpha1.Revision](r, store.RevisionsOf(types.UID(source))) {
		if revision.Spec.Inputs == inputs {
			owners = append(owners, revision)
		}
	}
	return owners
}

// RevisionOf returns the revision that has a golden snapshot or has had it, or nil.
func RevisionOf(r store.Reader, golden string) *v1alpha1.Revision {
	uid, _, _ := strings.Cut(strings.TrimPrefix(golden, goldenPrefix), ".")
	for _, selector := range []store.Selector{store.WithSnapshot(golden), store.WithUID(types.UID(uid))} {
		if found := store.Select[*v1alpha1.Revision](r, selector); len(found) > 0 {
			return found[0]
		}
	}
	return nil
}

// Referenced reports whether an object has the snapshot or the id of this name, or is about to. An object that cannot be
// read counts too.
func Referenced(r store.Reader, name string) bool {
	switch {
	case IsBuild(name):
		return len(Owners(r, name)) > 0
	case IsSandbox(name):
		return r.Count(store.ActorWithSandbox(name))+r.Count(store.WithUID(types.UID(UID(name)))) > 0
	case IsGolden(name):
		if revision := RevisionOf(r, name); revision != nil && name == Golden(revision) {
			return true
		}
	}
	return r.Count(store.WithSnapshot(name)) > 0
}
