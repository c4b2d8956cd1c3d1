package packs

import (
	"errors"
	"fmt"
	"slices"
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
	// pinned says, for each entry of each pinned pack, whether the tree needs its chunk.
	pinned map[*pack][]bool
	// pending are the chunks that it needs and that are not in a sealed pack yet.
	pending map[format.ChunkID]bool
	open    *builder
	// failure is the first failed write. It may have lost chunks that earlier calls had accepted, so it is final.
	failure error
}

// NewWriter does not touch the disk.
func (p *Pool) NewWriter(holder, scope string) *Writer {
	w := &Writer{pool: p, holder: holder, scope: scope, tag: scopeTag(scope), pinned: map[*pack][]bool{}, pending: map[format.ChunkID]bool{}}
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
	// Another call may have stored the same chunk meanwhile.
	kept, err := w.keepLocked(id)
	if !kept && err == nil {
		full, err = w.appendLocked(id, *buf)
		w.pending[id], w.failure = true, err
	}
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
	return w.keepLocked(id)
}

func (w *Writer) keepLocked(id format.ChunkID) (bool, error) {
	if w.failure != nil {
		return false, w.failure
	}
	if w.pending[id] {
		return true, nil
	}
	// A damaged pack leaves the index when it fails to be pinned, so the next round finds another or none.
	for found, i := w.locate(id); found != nil; found, i = w.locate(id) {
		if needed, err := w.pinLocked(found); err == nil {
			needed[i] = true
			return true, nil
		} else if !errors.Is(err, format.ErrDamaged) {
			return false, err
		}
	}
	return false, nil
}

func (w *Writer) locate(id format.ChunkID) (_ *pack, entry uint32) {
	w.pool.mu.RLock()
	defer w.pool.mu.RUnlock()
	for at, i := range w.packs.index.find(id) {
		return w.packs.index.packs[at], i
	}
	return nil, 0
}

func (w *Writer) pinLocked(p *pack) (needed []bool, err error) {
	if needed = w.pinned[p]; needed != nil {
		return needed, nil
	}
	if err := w.pool.pin(p.Pack); err != nil {
		return nil, err
	}
	w.pinned[p] = make([]bool, len(p.entries))
	return w.pinned[p], nil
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
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		err = w.pool.addBuilt(built, b.file.Name())
	}
	if err == nil {
		w.pinned[built] = slices.Repeat([]bool{true}, len(built.entries))
		for i := range built.entries {
			delete(w.pending, built.entries[i].id)
		}
	}
	if err = errors.Join(err, b.discard()); w.failure == nil {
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
	w.ended, w.open, w.pinned, w.pending = true, nil, nil, nil
}
