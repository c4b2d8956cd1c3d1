package actor

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// exportFiles replaces the files of a snapshot that has them in its memory by a stored copy. Only gVisor can read them.
func (a *Actor) exportFiles(ctx context.Context, f *startFiles) error {
	from, release, err := a.host.openSnapshot(ctx, f.snapshot.Name, false)
	if err != nil {
		return err
	}
	defer release()
	scratch, err := a.host.Workspaces.NewScratch()
	if err != nil {
		return err
	}
	f.release = append(f.release, scratch.Close)
	f.containers, f.stored = slices.Clone(f.containers), workspace.Source{Holder: scratch.Holder}
	return a.withTrial(ctx, from, func(trial *sandbox) error {
		defer context.AfterFunc(ctx, trial.gvisor.Kill)()
		if err := trial.gvisor.PauseToSave(); err != nil {
			return err
		}
		for i := range f.containers {
			files, err := trial.exportContainer(i, scratch, a.opts.Identity.Namespace)
			if err != nil {
				return err
			}
			f.containers[i].Workspace = &files
		}
		return nil
	})
}

func (s *sandbox) exportContainer(index int, to *workspace.Scratch, scope string) (snapshot.Workspace, error) {
	archive, given, err := os.Pipe()
	if err != nil {
		return snapshot.Workspace{}, err
	}
	exported := make(chan error, 1)
	go func() {
		err := s.gvisor.ExportOverlay(index, given)
		if exported <- errors.Join(err, given.Close()); err != nil {
			// gVisor may still have its end open.
			s.gvisor.Kill()
		}
	}()
	files, err := to.Import(archive, scope)
	if err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	archive.Close()
	return files, errors.Join(err, <-exported)
}
