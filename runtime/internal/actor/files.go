package actor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// KeptFiles has an actor's workspace outlast its sandbox. The fields are those of the worker API's Workspace.
type KeptFiles struct {
	Generation     uint64        `json:"generation,omitempty"`
	BackupInterval time.Duration `json:"backupInterval,omitempty"`
	Elsewhere      bool          `json:"-"`
}

// BootRequired is the error of a Restore whose snapshot has no memory that suits the actor's files. It changes nothing.
type BootRequired struct{ FilesChanged bool }

func (b *BootRequired) Error() string {
	if b.FilesChanged {
		return "the actor has changed files since its snapshot, and must boot on them"
	}
	return "the snapshot has no memory, so the actor must boot on its files"
}

// FilesSource is where a start found the actor's files.
type FilesSource int

// The sources. An adopted actor has none.
const (
	FromSnapshot FilesSource = iota + 1
	FromWorkspace
	FromBackup
)

// Files describes the files that a sandbox started on.
type Files struct {
	Source     FilesSource
	BackupTime time.Time
	Generation uint64
	// InMemory means that the sandbox has no workspace.
	InMemory  bool
	Conflicts workspace.Conflicts
}

// Files may be called once the actor has started or been adopted.
func (a *Actor) Files() Files {
	files := a.files
	if files.InMemory = a.sandbox.workspace == nil && files.Source != FromWorkspace; a.opts.Tenancy.keepsFiles() {
		files.Generation = a.opts.Tenancy.Files.Generation
	}
	return files
}

func (t *Tenancy) keepsFiles() bool { return t != nil && t.Files != nil }

// startFiles are the files that a start is to use. It holds what has them until close.
type startFiles struct {
	// kept is the actor's workspace on this machine, or nil. The start uses it if reuse is set, and otherwise replaces it.
	kept  *workspace.Workspace
	reuse bool
	// newer means that the files are not those of the actor's last snapshot.
	newer bool
	// containers have the files unless kept is reused, and stored says where. snapshot is nil unless they are one's.
	containers []snapshot.Container
	stored     workspace.Source
	snapshot   *snapshot.Snapshot
	release    []func()
}

func (f *startFiles) close() {
	if f.kept != nil {
		f.kept.Release()
	}
	for _, release := range slices.Backward(f.release) {
		release()
	}
}

// take makes a snapshot's files the ones to use. id is the actor's, or empty.
func (f *startFiles) take(snap *snapshot.Snapshot, id string) {
	m := snap.Manifest
	f.snapshot, f.containers, f.reuse = snap, m.Containers, f.kept != nil && f.kept.Holds(snap)
	f.stored = workspace.Source{Holder: snap.Holder(), Snapshot: snap.Name, Position: m.Position, Inherited: id == "" || m.Position.Actor != id}
}

func (a *Actor) id() string {
	if a.opts.Tenancy == nil {
		return ""
	}
	return a.opts.Tenancy.ID
}

// findNewer looks for files that are newer than an actor's last snapshot. The caller closes f, also after an error.
func (a *Actor) findNewer(ctx context.Context, f *startFiles, last string) error {
	a.files.Source = FromSnapshot
	t := a.opts.Tenancy
	if !t.keepsFiles() {
		return nil
	}
	found, err := a.host.Workspaces.Find(ctx, workspace.Query{Actor: t.ID, Generation: t.Files.Generation, Epoch: t.Epoch, Last: last, Elsewhere: t.Files.Elsewhere})
	if err != nil {
		return err
	}
	f.kept, f.newer, t.Files.Generation = found.Kept, found.Unsaved || found.Backup != nil, found.Generation
	if found.Unsaved {
		a.files.Source, f.reuse, f.containers = FromWorkspace, true, f.kept.Containers()
		return f.kept.Mount()
	}
	if found.Backup != nil {
		a.files.Source, a.files.BackupTime = FromBackup, found.Backup.Manifest.Created
		return a.takeFilesOf(ctx, f, found.Backup.Name)
	}
	return nil
}

func (a *Actor) takeFilesOf(ctx context.Context, f *startFiles, name string) error {
	snap, release, err := a.host.Snapshots.AcquireFiles(ctx, name)
	if err == nil {
		f.release = append(f.release, release)
		f.take(snap, a.id())
	}
	return err
}

// requireUnchanged returns a *BootRequired unless newer files are the same as a snapshot's.
func (a *Actor) requireUnchanged(ctx context.Context, f *startFiles, name string) error {
	snap, release, err := a.host.Snapshots.AcquireFiles(ctx, name)
	if err != nil {
		return bootIfUnusable(err)
	}
	defer release()
	then := snap.Manifest.Containers
	if !slices.EqualFunc(then, f.containers, sameDisk) {
		return &BootRequired{FilesChanged: true}
	}
	for i, c := range then {
		img, err := a.host.Images.Pull(ctx, c.Image, a.pullFor(c))
		if err != nil {
			return &Failure{Reason: ImagePullFailed, Message: err.Error()}
		}
		root, err := img.View()
		if err != nil {
			img.Release()
			return &Failure{Reason: ImagePullFailed, Message: err.Error()}
		}
		var same bool
		if f.reuse {
			same, err = f.kept.Same(ctx, i, snap.Holder(), *c.Workspace, root)
		} else {
			same, err = a.host.Workspaces.SameStored(snap.Holder(), *c.Workspace, f.stored.Holder, *f.containers[i].Workspace, root)
		}
		if img.Release(); err != nil {
			a.logger().Warn("an actor's files cannot be compared with its snapshot's, and count as changed", "error", err)
		}
		if !same {
			return &BootRequired{FilesChanged: true}
		}
	}
	return nil
}

// bootIfUnusable is for an actor that has newer files than a snapshot, and so does not need it.
func bootIfUnusable(err error) error {
	if snapshot.Unusable(err) {
		return &BootRequired{FilesChanged: true}
	}
	return err
}

// sameDisk reports whether one workspace suits two containers.
func sameDisk(a, b snapshot.Container) bool {
	return a.Name == b.Name && a.Image == b.Image && a.DiskBytes == b.DiskBytes && a.Workspace != nil && b.Workspace != nil
}

func (a *Actor) pullFor(c snapshot.Container) image.PullOptions {
	pull := a.opts.Pull
	pull.MinUnpacker, pull.Auth.Confined = c.Unpacker, c.Confined
	return pull
}

// storageFailure is the Failure for a snapshot or a workspace that cannot be used. It leaves nil and errors that say more.
func storageFailure(err error) error {
	if err == nil || errors.As(err, new(*Failure)) || errors.As(err, new(*BootRequired)) {
		return err
	}
	return &Failure{
		Reason: RestoreFailed, Message: err.Error(),
		Transient: errors.Is(err, snapshot.ErrUnavailable), SnapshotUnusable: snapshot.Unusable(err) || errors.Is(err, errReplacedRoot),
	}
}

// filesToBoot fills in the files that a workload boots on.
func (a *Actor) filesToBoot(ctx context.Context, f *startFiles, w Workload) error {
	if err := a.findNewer(ctx, f, w.FilesFrom); err != nil || f.newer || w.FilesFrom == "" {
		return err
	}
	if err := a.takeFilesOf(ctx, f, w.FilesFrom); err != nil {
		return err
	}
	if slices.ContainsFunc(f.containers, workspace.InMemory) {
		if err := a.exportFiles(ctx, f); err != nil {
			return fmt.Errorf("copy the files out of snapshot %s: %w", w.FilesFrom, err)
		}
	}
	return nil
}
