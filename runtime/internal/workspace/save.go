package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/snapshot"
)

// Save stores the files that have changed, with the packs of all of them in holder. It returns the containers with their
// files, and the position of those. Nothing may write to the workspace meanwhile.
func (w *Workspace) Save(ctx context.Context, holder string) (containers []snapshot.Container, _ snapshot.Position, err error) {
	if err := w.Mount(); err != nil {
		return nil, snapshot.Position{}, err
	}
	w.scanning.Lock()
	defer w.scanning.Unlock()
	own, err := w.storeOwn(ctx, holder)
	if errors.Is(err, snapshot.ErrDamaged) {
		// The store has found damage in a pack that it had counted on, and now asks for those files again.
		own, err = w.storeOwn(ctx, holder)
	}
	if err != nil {
		return nil, snapshot.Position{}, err
	}
	for i, c := range w.record.Containers {
		layers, err := w.layersOf(i)
		c.Workspace = &snapshot.Workspace{Own: own[i], Volume: c.Workspace.Volume}
		for _, layer := range layers {
			err = errors.Join(err, w.store.snapshots.HoldPacks(layer.holder, holder, layer.Tree))
			c.Workspace.Layers = append(c.Workspace.Layers, layer.Tree)
		}
		if err != nil {
			return nil, snapshot.Position{}, err
		}
		containers = append(containers, c)
	}
	w.change(func() { w.state.Position.Sequence = max(time.Now().UnixNano(), w.state.Position.Sequence+1) })
	return containers, w.state.Position, nil
}

// layersOf returns the trees of a container's layers, each with the packs that its layer has.
func (w *Workspace) layersOf(container int) (layers []stored, _ error) {
	for _, t := range w.record.Containers[container].Workspace.Layers {
		l, err := w.store.mountedLayer(t)
		if err != nil {
			return nil, err
		}
		layers = append(layers, stored{l.Tree, l.dir})
	}
	return layers, nil
}

// storeOwn needs the scanning lock.
func (w *Workspace) storeOwn(ctx context.Context, holder string) (trees []snapshot.Tree, _ error) {
	// A backup may get here after its actor has released the workspace.
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	var indexes sync.WaitGroup
	defer indexes.Wait()
	for i, c := range w.record.Containers {
		t, err := w.store.storeTree(holder, w.record.Scope, func(sink tree.Sink) (*tree.Node, error) {
			root, err := w.scan(ctx, i, sink)
			if err == nil {
				indexes.Go(func() { w.writeIndex(i, root) })
			}
			return root, err
		})
		if err != nil {
			return nil, fmt.Errorf("store the files of container %q: %w", c.Name, err)
		}
		trees = append(trees, t)
	}
	return trees, nil
}

func (w *Workspace) scan(ctx context.Context, container int, sink tree.Sink) (*tree.Node, error) {
	v, synced := w.volumes[container], make(chan error, 1)
	opts := tree.ScanOptions{Sink: sink, Synced: time.Now()}
	go func() { synced <- v.Sync() }()
	if w.indexes != nil {
		opts.Earlier = w.indexes()[container]
	} else {
		opts.Earlier = w.readIndex(container)
	}
	if err := <-synced; err != nil {
		return nil, err
	}
	return tree.Scan(ctx, v.Path(upperDir), opts)
}

// ReadAhead begins the part of a Save that need not wait for the workload to be paused. Call done after that Save.
func (w *Workspace) ReadAhead() (done func()) {
	indexes := sync.OnceValue(func() (roots []*tree.Node) {
		for i := range w.record.Containers {
			roots = append(roots, w.readIndex(i))
		}
		return roots
	})
	set := func(indexes func() []*tree.Node) {
		w.scanning.Lock()
		defer w.scanning.Unlock()
		w.indexes = indexes
	}
	set(indexes)
	go indexes()
	return func() {
		indexes()
		set(nil)
	}
}

func (w *Workspace) readIndex(container int) *tree.Node {
	index, _ := os.ReadFile(w.path(container, indexSuffix)) // Without it, every file is read.
	return tree.UnmarshalIndex(index)
}

// writeIndex need not succeed, nor be durable. An older index is as sound, and a damaged one is ignored.
func (w *Workspace) writeIndex(container int, root *tree.Node) {
	if len(root.Children) > 0 {
		_ = os.WriteFile(w.path(container, indexSuffix), tree.MarshalIndex(root), 0o600)
	}
}

// storeTree stores the tree that read returns, whose content read has given to the sink.
func (s *Store) storeTree(holder, scope string, read func(tree.Sink) (*tree.Node, error)) (snapshot.Tree, error) {
	chunks, err := s.snapshots.NewChunkWriter(holder, scope)
	if err != nil {
		return snapshot.Tree{}, err
	}
	defer chunks.Abort()
	sink := &carefulSink{Sink: chunks, store: s}
	root, err := read(sink)
	if err != nil {
		return snapshot.Tree{}, err
	}
	listing, err := tree.Store(sink, root)
	if err != nil {
		return snapshot.Tree{}, err
	}
	return chunks.Finish(listing)
}

// carefulSink stops before the disk is full, which would fail the volumes of running actors.
type carefulSink struct {
	tree.Sink
	store *Store
	bytes atomic.Int64
}

const checkEvery = 8 << 20

func (c *carefulSink) Put(data []byte) (snapshot.ChunkID, error) {
	if after := c.bytes.Add(int64(len(data))); after%checkEvery < int64(len(data)) {
		if err := c.store.MakeRoom(checkEvery); err != nil {
			return snapshot.ChunkID{}, err
		}
	}
	return c.Sink.Put(data)
}

// Scratch is files that are stored for a moment, outside any snapshot.
type Scratch struct {
	store  *Store
	Holder string
	// Close removes them, but for what a workspace or a snapshot has taken.
	Close func()
}

// NewScratch returns an empty one.
func (s *Store) NewScratch() (*Scratch, error) {
	holder, remove, err := s.newHolder()
	return &Scratch{s, holder, remove}, err
}

// Import stores the archive that gVisor writes of its own overlay.
func (s *Scratch) Import(archive io.Reader, scope string) (snapshot.Workspace, error) {
	own, err := s.store.storeTree(s.Holder, scope, func(sink tree.Sink) (*tree.Node, error) { return tree.FromTar(archive, sink) })
	return snapshot.Workspace{Own: own}, err
}
