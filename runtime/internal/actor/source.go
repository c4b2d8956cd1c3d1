package actor

import (
	"context"
	"fmt"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/runtime/internal/random"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/snapshot"
)

// source is where a start comes from: a workload, or else a snapshot.
type source struct {
	workload Workload
	snapshot *snapshot.Snapshot
	runsc    *runsc.Binary
	// root is the one that the sandbox is to trust.
	root trust.RootID
}

func (o source) images() (references []string) {
	for _, c := range o.workload.Containers {
		references = append(references, c.Image)
	}
	if o.snapshot != nil {
		for _, c := range o.snapshot.Manifest.Containers {
			references = append(references, c.Image)
		}
	}
	return references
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
	from := source{snapshot: snap, runsc: h.Runsc}
	if !golden {
		from.runsc = h.runscFor(snap.Manifest.Runsc)
	}
	build, err := from.runsc.Build()
	if err == nil {
		err = snap.Manifest.CheckHost(build.Version, build.CPUFeatures)
	}
	if err == nil && golden {
		err = random.CheckGolden(snap.Manifest)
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
