package actor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/runtime/internal/random"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// source is where a start comes from: a workload, or else a snapshot.
type source struct {
	workload Workload
	snapshot *snapshot.Snapshot
	// recorded are the containers as they ran before, in place of the workload's.
	recorded []snapshot.Container
	// files is nil for a sandbox that is no actor's, and for containers that boot with no workspace.
	files *startFiles
	runsc *runsc.Binary
	// root is the one that the sandbox is to trust.
	root trust.RootID
}

func (o source) images() (references []string) {
	for _, c := range o.workload.Containers {
		references = append(references, c.Image)
	}
	for _, c := range o.recorded {
		references = append(references, c.Image)
	}
	return references
}

// leavesCallersBehind reports whether those who were attached to a snapshot's processes have gone on with another sandbox.
func (o source) leavesCallersBehind(actor string) bool {
	if o.snapshot == nil {
		return false
	}
	m := o.snapshot.Manifest
	return m.Position.Actor != "" && (m.RanOn || m.Position.Actor != actor)
}

func (h *Host) runscFor(version string) *runsc.Binary {
	if h.Builds == nil {
		return h.Runsc
	}
	return h.Builds.For(version)
}

// openSnapshot returns a snapshot that is whole and that this machine can restore, whose image stays until release.
func (h *Host) openSnapshot(ctx context.Context, name string, golden bool) (_ source, release func(), err error) {
	snap, release, err := h.Snapshots.Acquire(ctx, name)
	if err != nil {
		return source{}, nil, err
	}
	if !snap.Manifest.HasMemory() {
		release()
		return source{}, nil, &BootRequired{}
	}
	from := source{snapshot: snap, recorded: snap.Manifest.Containers, runsc: h.Runsc}
	if !golden {
		from.runsc = h.runscFor(snap.Manifest.Runsc)
	}
	build, err := from.runsc.Build()
	if err == nil {
		err = snap.Manifest.CheckHost(build.Version, build.CPUFeatures)
	}
	if err == nil && golden {
		err = cmp.Or(random.CheckGolden(snap.Manifest), checkGoldenInit(snap.Manifest))
	}
	if err == nil && golden && slices.ContainsFunc(from.recorded, workspace.InMemory) {
		err = fmt.Errorf("%w: its clones would have no workspace", snapshot.ErrOutdated)
	}
	if err == nil {
		from.root, err = h.chooseRoot(snap, golden)
	}
	if err != nil {
		release()
		return source{}, nil, fmt.Errorf("snapshot %s: %w", name, err)
	}
	return from, release, nil
}

// baseOf returns the base of the snapshot that a workload boots on the files of, if that is on this machine and has the same
// images. The new boot will have many of the same pages.
func (h *Host) baseOf(ctx context.Context, from source) string {
	name := from.workload.FilesFrom
	if name == "" || !h.Snapshots.HasLocal(name) {
		return ""
	}
	m, err := h.Snapshots.Describe(ctx, name)
	if err != nil || !slices.Equal(source{recorded: m.Containers}.images(), from.images()) {
		return ""
	}
	if !m.Whole() || !m.HasMemory() {
		return m.Base
	}
	whole, release, err := h.Snapshots.Acquire(ctx, name)
	if err != nil {
		return ""
	}
	defer release()
	return whole.Base()
}
