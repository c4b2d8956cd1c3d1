package actor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// workspaceDir is in a sandbox's directory until its workspace is kept for an actor.
const workspaceDir = "workspace"

// maxConflicts bounds a status.
const maxConflicts = 1000

// hasWorkspace reports whether the sandbox's containers write to the host.
func (s *sandbox) hasWorkspace() bool { return !workspace.InMemory(s.containers[0].Container) }

// attachFiles gives the actor's sandbox its files, and keeps them for the actor if it is to have that.
func (a *Actor) attachFiles(ctx context.Context, from source) error {
	s, f := a.sandbox, from.files
	switch {
	case !s.hasWorkspace():
		return nil
	case s.headStart == Spare:
	case f.reuse && slices.EqualFunc(f.containers, s.containerRecords(), sameDisk):
		if s.workspace = f.kept; from.snapshot == nil {
			a.recallConflicts()
		}
	default:
		if err := a.makeWorkspace(ctx, f); err != nil {
			return storageFailure(err)
		}
		if a.files.Conflicts.Count > 0 {
			a.recordConflicts()
		}
	}
	if t := a.opts.Tenancy; t.keepsFiles() {
		claim := workspace.Claim{
			Position: snapshot.Position{Actor: t.ID, Generation: t.Files.Generation, Epoch: t.Epoch},
			Owner:    t.Owner, Params: a.params, BackupInterval: t.Files.BackupInterval,
		}
		// From here on the old one is the sandbox's, or Keep's to release.
		old := f.kept
		f.kept = nil
		if err := s.workspace.Keep(claim, s.containerRecords(), old); err != nil {
			return err
		}
		crash.At(crash.FilesKept)
		if f.snapshot != nil {
			s.workspace.StartedFrom(f.snapshot)
		}
	}
	if s.headStart == Spare {
		return nil
	}
	return s.mountWorkspace()
}

// makeWorkspace makes one for the sandbox's containers, which may differ from those that the files were made with.
func (a *Actor) makeWorkspace(ctx context.Context, f *startFiles) error {
	if f.reuse && f.snapshot == nil {
		if err := a.storeKept(ctx, f); err != nil {
			return err
		}
	}
	s := a.sandbox
	parts := s.parts(nil)
	for _, old := range f.containers {
		i := slices.IndexFunc(s.containers, func(c *container) bool { return c.Name == old.Name || len(parts) == 1 && len(f.containers) == 1 })
		if i < 0 {
			return &Failure{Reason: RestoreFailed, Message: fmt.Sprintf("there is no container %q any more, so its files would be lost", old.Name)}
		}
		if parts[i].Files = *old.Workspace; old.Image == s.containers[i].Image {
			continue
		}
		img, err := a.host.Images.Pull(ctx, old.Image, a.pullFor(old))
		if err != nil {
			return &Failure{Reason: ImagePullFailed, Message: "the actor's files were made over another image: " + err.Error()}
		}
		defer img.Release()
		if parts[i].OldImage, err = img.View(); err != nil {
			return err
		}
		if parts[i].Image, err = s.images[i].View(); err != nil {
			return err
		}
		s.containers[i].stores.Upgrade(parts[i].OldImage, parts[i].Image)
		if err := a.noteConflicts(f.stored.Holder, parts[i]); err != nil {
			return err
		}
	}
	return s.createWorkspace(ctx, a.opts.Identity.Namespace, f.stored, parts)
}

// storeKept stores the files of the actor's workspace, for another to be made from.
func (a *Actor) storeKept(ctx context.Context, f *startFiles) error {
	scratch, err := a.host.Workspaces.NewScratch()
	if err != nil {
		return err
	}
	f.release = append(f.release, scratch.Close)
	f.stored = workspace.Source{Holder: scratch.Holder}
	f.containers, _, err = f.kept.Save(ctx, scratch.Holder)
	return err
}

func (a *Actor) noteConflicts(holder string, part workspace.Part) error {
	paths, err := a.host.Workspaces.Conflicts(holder, part)
	if err != nil {
		return err
	}
	for path := range paths {
		c := &a.files.Conflicts
		if c.Count++; len(c.First) < maxConflicts {
			c.First = append(c.First, a.conflictName(part.Container.Name, path))
		}
	}
	return nil
}

func (a *Actor) recordConflicts() {
	if err := a.sandbox.workspace.RecordConflicts(a.Files().Generation, a.files.Conflicts); err != nil {
		a.logger().Warn("the conflicts of an upgrade will not be listed if it is interrupted", "error", err)
	}
}

func (a *Actor) recallConflicts() {
	if w := a.sandbox.workspace; w != nil {
		a.files.Conflicts = w.RecordedConflicts(a.Files().Generation)
	}
}

func (a *Actor) conflictName(container, path string) string {
	if len(a.sandbox.containers) > 1 {
		return container + ":" + path
	}
	return path
}

// parts describes the containers to a new workspace, with the files that they have in a snapshot unless that is nil.
func (s *sandbox) parts(snap *snapshot.Snapshot) []workspace.Part {
	parts := make([]workspace.Part, len(s.containers))
	for i, c := range s.containers {
		if parts[i] = (workspace.Part{Container: c.Container, Image: s.images[i].Layers[0]}); snap != nil {
			parts[i].Files = *snap.Manifest.Containers[i].Workspace
		}
	}
	return parts
}

func (s *sandbox) createWorkspace(ctx context.Context, scope string, from workspace.Source, parts []workspace.Part) (err error) {
	s.workspace, err = s.host.Workspaces.Create(ctx, filepath.Join(s.dir.path, workspaceDir), cmp.Or(parts[0].Files.Own.Scope, scope), from, parts)
	return err
}

// attachCopy gives a sandbox that is no actor's the files of a snapshot.
func (s *sandbox) attachCopy(ctx context.Context, snap *snapshot.Snapshot) error {
	if !s.hasWorkspace() {
		return nil
	}
	var f startFiles
	f.take(snap, "")
	if err := s.createWorkspace(ctx, "", f.stored, s.parts(snap)); err != nil {
		return err
	}
	return s.mountWorkspace()
}

// mountWorkspace replaces each container's view of its image by the root that it runs on. What Sluice has added to the view
// becomes a layer of that root, under the container's own files.
func (s *sandbox) mountWorkspace() error {
	for i, c := range s.containers {
		dir := filepath.Dir(c.rootFS)
		if err := unix.Unmount(c.rootFS, unix.MNT_DETACH); err != nil {
			return os.NewSyscallError("unmount", err)
		}
		err := s.workspace.MountRoot(i, c.rootFS, dir, append([]string{filepath.Join(dir, addedLayer)}, s.images[i].Layers...)...)
		if err == nil && i == 0 && s.headStart == EmptySandbox {
			// The gofer of a new sandbox does this itself. The workload may have renamed a directory above a mount point.
			err = makeMountPoints(c.rootFS, c.Spec)
			s.gvisor.ReplaceRoot(c.rootFS)
		}
		if err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
	}
	return nil
}

// releaseWorkspace follows the end of gVisor and of the mounts.
func (s *sandbox) releaseWorkspace() {
	s.releaseOnce.Do(func() {
		if s.workspace == nil {
			return
		}
		if s.savedAs != nil {
			s.workspace.MarkSaved(s.savedAs)
		}
		s.workspace.Stopped()
	})
}
