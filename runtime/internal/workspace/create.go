package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

// Source is where the files of a new workspace are stored.
type Source struct {
	// Holder has their packs. Snapshot names the snapshot that it belongs to, if any.
	Holder, Snapshot string
	Position         snapshot.Position
	// Inherited means that they are another actor's, or a golden build's. They then become a layer, which all who inherit
	// them share, and do not count towards the new workspace's limit.
	Inherited bool
}

// Part is one container of a new workspace.
type Part struct {
	Container snapshot.Container
	// Image is the directory of its image. Unless OldImage is set, only its owner and mode count, so the highest layer will do.
	Image string
	// Files are those that it starts with. OldImage is set if they were made over another image.
	Files    snapshot.Workspace
	OldImage string
}

// The directories at the top of a volume.
const upperDir, workDir = "upper", "work"

// A volume has an inode for every bytesPerInode of its limit, within these bounds.
const (
	bytesPerInode = 8 << 10
	minInodes     = 16 << 10
	maxInodes     = 4 << 20
)

// maxLayers bounds the loop devices of a workspace, and the cost of a lookup, however long its line of forks is.
const maxLayers = 8

// Create makes a mounted workspace in a new directory. scope is that of the chunks that it will store.
func (s *Store) Create(ctx context.Context, dir, scope string, from Source, parts []Part) (_ *Workspace, err error) {
	w := &Workspace{store: s, dir: dir, record: record{Version: formatVersion, Scope: scope}}
	w.change(func() { s.tryTake(w) })
	b := &builder{store: s, from: from}
	defer b.close()
	defer func() {
		if err != nil {
			w.Release()
			err = errors.Join(fmt.Errorf("make the actor's workspace: %w", err), os.RemoveAll(dir))
		}
	}()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	for i, part := range parts {
		if err := b.add(ctx, w, i, part); err != nil {
			return nil, fmt.Errorf("container %q: %w", part.Container.Name, err)
		}
	}
	if err := writeJSON(filepath.Join(dir, recordFile), w.record, true); err != nil {
		return nil, err
	}
	return w, nil
}

// builder has what the making of one workspace needs until it is done.
type builder struct {
	store *Store
	from  Source
	// done are called at the end.
	done []func()
}

func (b *builder) close() {
	for _, done := range slices.Backward(b.done) {
		done()
	}
}

// stored is a tree, and the directory that has its packs.
type stored struct {
	snapshot.Tree
	holder string
}

func (b *builder) add(ctx context.Context, w *Workspace, index int, part Part) error {
	files := stored{part.Files.Own, b.from.Holder}
	var layers []stored
	for _, layer := range part.Files.Layers {
		layers = append(layers, stored{layer, b.from.Holder})
	}
	var err error
	if part.OldImage != "" && len(files.Listing) > 0 {
		if layers, err = b.rebase(append(layers, files), part.OldImage); err != nil {
			return err
		}
		layers, files = layers[:len(layers)-1], layers[len(layers)-1]
	}
	var own *tree.Node
	switch {
	case len(files.Listing) == 0:
		own, err = tree.EmptyLike(part.Image)
	case b.from.Inherited:
		own, layers, err = b.inherit(ctx, files, part.Files.Volume, layers)
	default:
		own, err = b.store.load(files)
	}
	if err == nil {
		layers, err = b.flatten(layers)
	}
	if err != nil {
		return err
	}
	c := part.Container
	c.Workspace = &snapshot.Workspace{Volume: rand.Text()}
	for _, wanted := range layers {
		l, err := b.layer(ctx, wanted, "")
		if err != nil {
			return err
		}
		c.Workspace.Layers = append(c.Workspace.Layers, l.Tree)
	}
	v, written, err := b.store.makeVolume(ctx, w.path(index, volumeSuffix), own, files, sizeFor(c, own), b.store.templates.Format)
	if err != nil {
		return err
	}
	w.change(func() { w.record.Containers, w.volumes = append(w.record.Containers, c), append(w.volumes, v) })
	w.writeIndex(index, written)
	return nil
}

// sizeFor leaves room for the files to be written, which may be more than the limit of a new revision.
func sizeFor(c snapshot.Container, own *tree.Node) volume.Size {
	bytes, inodes := own.Usage()
	return volume.Size{Bytes: max(c.DiskBytes, bytes), Inodes: max(min(c.DiskBytes/bytesPerInode, maxInodes), minInodes, inodes+spareInodes)}
}

// spareInodes are for ext4's own, and for overlayfs's.
const spareInodes = 256

// makeVolume makes a durable volume that has a layer in upperDir, and returns that layer with its stamps.
func (s *Store) makeVolume(ctx context.Context, path string, root *tree.Node, content stored, size volume.Size, format func(string, volume.Size) error) (*volume.Volume, *tree.Node, error) {
	bytes, _ := root.Usage()
	if err := s.MakeRoom(bytes); err != nil {
		return nil, nil, err
	}
	if err := format(path, size); err != nil {
		return nil, nil, err
	}
	v, err := volume.Open(path, func() error { return errors.New("it is not new") })
	if err != nil {
		return nil, nil, err
	}
	source := s.lazySource(content)
	defer source.close()
	written, err := tree.Write(ctx, v.Path(upperDir), root, source)
	if err == nil {
		err = errors.Join(os.Mkdir(v.Path(workDir), 0o700), holdInodes(v), v.Sync())
	}
	if err != nil {
		return nil, nil, errors.Join(err, v.Close())
	}
	return v, written, nil
}

// lazySource opens a tree's packs only if a chunk is read.
type lazySource struct {
	open   func() (*snapshot.ChunkReader, error)
	opened *snapshot.ChunkReader
}

func (s *Store) lazySource(t stored) *lazySource {
	source := &lazySource{}
	source.open = sync.OnceValues(func() (_ *snapshot.ChunkReader, err error) {
		source.opened, err = s.snapshots.OpenChunks(t.holder, t.Tree)
		return source.opened, err
	})
	return source
}

func (l *lazySource) Read(id snapshot.ChunkID, buf []byte) ([]byte, error) {
	chunks, err := l.open()
	if err != nil {
		return nil, err
	}
	return chunks.Read(id, buf)
}

func (l *lazySource) close() {
	if l.opened != nil {
		l.opened.Close()
	}
}

func (s *Store) load(t stored) (*tree.Node, error) {
	source := s.lazySource(t)
	defer source.close()
	return tree.Load(source, t.Listing)
}

// loadShared returns a tree as a layer has it.
func (s *Store) loadShared(t stored) (*tree.Node, error) {
	root, err := s.load(t)
	if err == nil {
		root, _ = tree.Split(root)
	}
	return root, err
}
