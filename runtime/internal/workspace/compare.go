package workspace

import (
	"cmp"
	"context"
	"iter"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/snapshot"
)

// compose returns a container's layers as one, with own over them.
func (s *Store) compose(layers []stored, own *tree.Node) (*tree.Node, error) {
	var trees []*tree.Node
	for _, layer := range layers {
		root, err := s.loadShared(layer)
		if err != nil {
			return nil, err
		}
		trees = append(trees, root)
	}
	return tree.Compose(append(trees, own)...), nil
}

// composeStored returns all the files of a container as one layer.
func (s *Store) composeStored(holder string, files snapshot.Workspace) (*tree.Node, error) {
	own, err := s.load(stored{files.Own, holder})
	if err != nil {
		return nil, err
	}
	var layers []stored
	for _, t := range files.Layers {
		layers = append(layers, stored{t, holder})
	}
	return s.compose(layers, own)
}

// SameStored reports whether two stored versions of a container's files are the same, over the directory of its image.
func (s *Store) SameStored(holder string, files snapshot.Workspace, otherHolder string, other snapshot.Workspace, image string) (bool, error) {
	a, err := s.composeStored(holder, files)
	if err != nil {
		return false, err
	}
	b, err := s.composeStored(otherHolder, other)
	return err == nil && tree.Same(a, b, image, true), err
}

// Same reports whether a container has the files that are stored in holder. It reads a file only if nothing else differs.
func (w *Workspace) Same(ctx context.Context, container int, holder string, files snapshot.Workspace, image string) (bool, error) {
	s := w.store
	wanted, err := s.composeStored(holder, files)
	if err = cmp.Or(err, w.Mount()); err != nil {
		return false, err
	}
	layers, err := w.layersOf(container)
	if err != nil {
		return false, err
	}
	scratch, err := s.NewScratch()
	if err != nil {
		return false, err
	}
	defer scratch.Close()
	chunks, err := s.snapshots.NewChunkWriter(scratch.Holder, w.record.Scope)
	if err != nil {
		return false, err
	}
	defer chunks.Abort()
	w.scanning.Lock()
	defer w.scanning.Unlock()
	for _, sink := range []tree.Sink{nil, chunks} {
		own, err := w.scan(ctx, container, sink)
		if err == nil {
			own, err = s.compose(layers, own)
		}
		if err != nil || !tree.Same(own, wanted, image, sink != nil) {
			return false, err
		}
	}
	return true, nil
}

// Conflicts returns the paths that both a new container's files and its image have changed from Part.OldImage.
func (s *Store) Conflicts(holder string, part Part) (iter.Seq[string], error) {
	files, err := s.composeStored(holder, part.Files)
	if err != nil {
		return nil, err
	}
	return tree.Conflicts(files, part.OldImage, part.Image), nil
}
