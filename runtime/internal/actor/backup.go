package actor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/snapshot"
)

// BackupInterval is how often BackUp should be called for a started actor. It is zero for never.
func (a *Actor) BackupInterval() time.Duration {
	if !a.opts.Tenancy.keepsFiles() || a.sandbox.workspace == nil || !a.host.Snapshots.Shared() {
		return 0
	}
	return a.opts.Tenancy.Files.BackupInterval
}

// BackUp uploads the actor's files if they have changed. It pauses the actor while it reads the last of the changes.
func (a *Actor) BackUp() error {
	err := a.sandbox.workspace.BackUp(a.life, func(read func() error) error {
		a.operation.Lock()
		defer a.operation.Unlock()
		if a.status.phase != phaseRunning {
			return ErrNotRunning
		}
		if err := a.endPause(); err != nil {
			return err
		}
		// After a failure of either call, Limits ends the pause.
		if err := a.sandbox.gvisor.Pause(); err != nil {
			return err
		}
		return errors.Join(read(), a.sandbox.gvisor.Resume())
	})
	return cmp.Or(context.Cause(a.life), err)
}

// ErrNoNewerFiles is the error of SaveFiles for an actor whose last snapshot has its newest files.
var ErrNoNewerFiles = errors.New("the actor has no files that are newer than its last snapshot")

// SaveFiles publishes a snapshot with no memory, of the files that an actor has written since its snapshot last. The actor
// has a Tenancy with Files, and is never started.
func (a *Actor) SaveFiles(ctx context.Context, last, name string) (_ Checkpointed, err error) {
	var f startFiles
	defer f.close()
	if err := a.findNewer(ctx, &f, last); err != nil {
		return Checkpointed{}, err
	}
	// Files that cannot be compared are saved.
	if !f.newer || a.requireUnchanged(ctx, &f, last) == nil {
		return Checkpointed{}, ErrNoNewerFiles
	}
	writer, err := a.host.Snapshots.Begin(name, nil)
	if err != nil {
		return Checkpointed{}, err
	}
	if f.snapshot == nil {
		_, err = f.kept.Seal(ctx, writer, a.opts.Tenancy.Owner)
	} else {
		err = a.sealCopy(writer, f.snapshot)
	}
	if err == nil {
		err = writer.Publish(ctx)
	}
	if err != nil {
		return Checkpointed{}, errors.Join(err, writer.Discard())
	}
	return Checkpointed{StoredBytes: writer.StoredBytes()}, nil
}

// sealCopy gives a new snapshot the files of a backup.
func (a *Actor) sealCopy(writer *snapshot.Writer, backup *snapshot.Snapshot) error {
	m := *backup.Manifest
	m.Owner = a.opts.Tenancy.Owner
	for _, c := range m.Containers {
		for _, tree := range append(slices.Clip(c.Workspace.Layers), c.Workspace.Own) {
			if err := a.host.Snapshots.HoldPacks(backup.Holder(), writer.Holder(), tree); err != nil {
				return err
			}
		}
	}
	_, err := writer.Seal(m)
	return err
}
