package packs

import (
	"errors"
	"fmt"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

var errEnded = errors.New("the chunk writer has ended")

// Writer stores the chunks of one tree. End it with Finish or Abort.
type Writer struct {
	pool               *Pool
	holder, scope, tag string
	packs              *scope
	// load reads the scope's index, at the first use.
	load func() error

	// calls is held for reading by Put and Keep, and for writing by Finish and Abort. It guards ended.
	calls sync.RWMutex
	ended bool

	// mu guards what follows.
	mu sync.Mutex
	// chunks are those that the tree needs, and needed is the same as a set.
	chunks []format.ChunkID
	needed map[format.ChunkID]struct{}
	pinned map[*pack]bool
	open   *builder
	// failure is the first failed write. It may have lost chunks that earlier calls had accepted, so it is final.
	failure error
}

// NewWriter does not touch the disk.
func (p *Pool) NewWriter(holder, scope string) *Writer {
	w := &Writer{pool: p, holder: holder, scope: scope, tag: scopeTag(scope), needed: map[format.ChunkID]struct{}{}, pinned: map[*pack]bool{}}
	w.packs = p.enter(w.tag)
	w.load = sync.OnceValue(func() error { return p.load(w.packs) })
	return w
}

// Put adds a chunk to the tree, and stores it unless a pack of the scope has it. It is safe for concurrent use, and does
// not keep data.
func (w *Writer) Put(data []byte) (format.ChunkID, error) {
	if len(data) > MaxChunkBytes {
		return format.ChunkID{}, fmt.Errorf("store a chunk: it has %d bytes, and the limit is %d", len(data), MaxChunkBytes)
	}
	id := chunkID(w.scope, data)
	if err := w.put(id, data); err != nil {
		return format.ChunkID{}, fmt.Errorf("store a chunk: %w", err)
	}
	return id, nil
}

func (w *Writer) put(id format.ChunkID, data []byte) (err error) {
	w.calls.RLock()
	defer w.calls.RUnlock()
	if kept, err := w.keep(id); kept || err != nil {
		return err
	}
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	if *buf, err = encode(data, *buf); err != nil {
		return err
	}
	var full *builder
	w.mu.Lock()
	if _, stored := w.needed[id]; !stored && w.failure == nil {
		full, w.failure = w.appendLocked(id, *buf)
		w.needLocked(id)
	}
	err = w.failure
	w.mu.Unlock()
	if full != nil {
		// Other calls fill the next pack while this one is synced.
		_, sealErr := w.seal(full)
		return errors.Join(err, sealErr)
	}
	return err
}

// Keep adds a chunk to the tree if it is stored. If it returns false, the caller must Put the chunk. It is safe for
// concurrent use.
func (w *Writer) Keep(id format.ChunkID) bool {
	w.calls.RLock()
	defer w.calls.RUnlock()
	kept, _ := w.keep(id) // The caller's Put reports the error.
	return kept
}

func (w *Writer) keep(id format.ChunkID) (bool, error) {
	if w.ended {
		return false, errEnded
	}
	if err := w.load(); err != nil {
		return false, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure != nil {
		return false, w.failure
	}
	if _, ok := w.needed[id]; ok {
		return true, nil
	}
	// A damaged pack leaves the index when it fails to be pinned, so the next round finds another or none.
	for found := w.locate(id); found != nil; found = w.locate(id) {
		if err := w.pinLocked(found); err == nil {
			w.needLocked(id)
			return true, nil
		} else if !errors.Is(err, format.ErrDamaged) {
			return false, err
		}
	}
	return false, nil
}

func (w *Writer) locate(id format.ChunkID) *pack {
	w.pool.mu.RLock()
	defer w.pool.mu.RUnlock()
	for at := range w.packs.index.find(id) {
		return w.packs.index.packs[at]
	}
	return nil
}

func (w *Writer) needLocked(id format.ChunkID) {
	w.needed[id], w.chunks = struct{}{}, append(w.chunks, id)
}

func (w *Writer) pinLocked(p *pack) error {
	if w.pinned[p] {
		return nil
	}
	if err := w.pool.pin(p.Pack); err != nil {
		return err
	}
	w.pinned[p] = true
	return nil
}

// appendLocked writes a stored chunk. If that begins a new pack, it returns the full one for the caller to seal, even with
// an error.
func (w *Writer) appendLocked(id format.ChunkID, stored []byte) (full *builder, err error) {
	if w.open != nil && w.open.sizeWith(stored) > w.pool.config.PackBytes {
		full, w.open = w.open, nil
	}
	if w.open == nil {
		w.pool.config.MakeRoom()
		if w.open, err = newBuilder(w.pool.config.Staging.NewPath()); err != nil {
			return full, err
		}
	}
	return full, w.open.add(id, stored)
}

// seal completes a pack and puts it in the pool, where other writers find it.
func (w *Writer) seal(b *builder) (*pack, error) {
	built, err := b.finish(w.tag)
	if err == nil {
		err = w.pool.addBuilt(built, b.file.Name())
	}
	pinned := err == nil
	err = errors.Join(err, b.discard())
	w.mu.Lock()
	defer w.mu.Unlock()
	if pinned {
		w.pinned[built] = true
	}
	if w.failure == nil {
		w.failure = err
	}
	return built, err
}

// Abort ends the writer, and frees what only it has stored. It does nothing after Finish.
func (w *Writer) Abort() {
	w.calls.Lock()
	defer w.calls.Unlock()
	w.end()
}

// end ignores a failure to remove a file, which the next Open removes.
func (w *Writer) end() {
	if w.ended {
		return
	}
	if w.open != nil {
		_ = w.open.discard()
	}
	for p := range w.pinned {
		_ = w.pool.unpin(p.ID)
	}
	w.pool.leave(w.tag)
	w.ended, w.open, w.pinned, w.needed, w.chunks = true, nil, nil, nil, nil
}
