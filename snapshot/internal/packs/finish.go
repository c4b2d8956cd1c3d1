package packs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// Finish ends the writer, and links the packs of every chunk that it was given into the holder. They are then durable,
// once the holder's own directory entry is. A writer that was given nothing returns the zero Tree.
//
// It returns format.ErrDamaged if it finds damage in a pack that Keep or Put had relied on. A new writer does not rely on
// that pack.
func (w *Writer) Finish(listing []format.ChunkID) (format.Tree, error) {
	w.calls.Lock()
	defer w.calls.Unlock()
	defer w.end()
	tree, err := w.finish(listing)
	if err != nil {
		return format.Tree{}, fmt.Errorf("store a tree: %w", err)
	}
	return tree, nil
}

func (w *Writer) finish(listing []format.ChunkID) (tree format.Tree, err error) {
	if w.ended {
		return tree, errEnded
	}
	for _, id := range listing {
		if kept, err := w.keep(id); !kept {
			return tree, cmp.Or(err, fmt.Errorf("chunk %x of its listing is not stored", id))
		}
	}
	if w.failure != nil || len(w.pinned)+len(w.pending) == 0 {
		return tree, w.failure
	}
	if _, err := w.sealOpen(); err != nil {
		return tree, err
	}
	chosen, err := w.plan()
	if err == nil && len(chosen.move) > 0 {
		chosen, err = w.compact()
	}
	if err != nil {
		return tree, err
	}
	tree = format.Tree{Scope: w.scope, Listing: slices.Clone(listing)}
	for _, kept := range chosen.keep {
		if err := w.pool.link(w.holder, kept.pack.Pack); err != nil {
			return tree, err
		}
		tree.Packs = append(tree.Packs, kept.pack.Pack)
	}
	slices.SortFunc(tree.Packs, func(a, b format.Pack) int { return cmp.Compare(a.ID, b.ID) })
	return tree, syncHolder(w.holder)
}

// sealOpen returns nil if no pack is being filled.
func (w *Writer) sealOpen() (*pack, error) {
	last := w.open
	if w.open = nil; last == nil {
		return nil, nil
	}
	return w.seal(last)
}

// plan chooses the tree's packs among all that the pool has by now, and pins them.
func (w *Writer) plan() (plan, error) {
	for {
		if err := w.pool.load(w.packs); err != nil {
			return plan{}, err
		}
		w.pool.mu.RLock()
		chosen, err := choose(&w.packs.index, w.pinned)
		w.pool.mu.RUnlock()
		if err != nil {
			return plan{}, err
		}
		// A pack that was freed or damaged meanwhile has now left the index, and others may have its chunks.
		if err := w.pinAll(chosen); !errors.Is(err, format.ErrDamaged) {
			return chosen.merged(w.pool.config.PackBytes), err
		}
	}
}

func (w *Writer) pinAll(chosen plan) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, used := range slices.Concat(chosen.keep, chosen.move) {
		if _, err := w.pinLocked(used.pack); err != nil {
			return err
		}
	}
	return nil
}

// compact copies chunks until the plan has none to move. The copies of one round can crowd a higher tier.
func (w *Writer) compact() (plan, error) {
	w.packs.compacting.Lock()
	defer w.packs.compacting.Unlock()
	chosen, err := w.plan()
	for err == nil && len(chosen.move) > 0 {
		var copies []portion
		copies, err = w.copyAll(chosen.move)
		chosen = plan{keep: append(chosen.keep, copies...)}.merged(w.pool.config.PackBytes)
	}
	return chosen, err
}

// copyAll copies portions into new packs, and returns all of each.
func (w *Writer) copyAll(portions []portion) (copies []portion, err error) {
	var built []*pack
	for _, from := range portions {
		full, err := w.copyPortion(from)
		if err != nil {
			return nil, err
		}
		built = append(built, full...)
	}
	last, err := w.sealOpen()
	if err != nil {
		return nil, err
	}
	for _, p := range append(built, last) {
		whole := portion{pack: p, entries: make([]uint32, len(p.entries))}
		for i := range whole.entries {
			whole.entries[i] = uint32(i)
		}
		copies = append(copies, whole)
	}
	return copies, nil
}

// copyPortion returns the packs that it has filled.
func (w *Writer) copyPortion(from portion) (built []*pack, err error) {
	file, err := openPack(w.pool.path(from.pack.ID), from.pack.ID)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored []byte
	// Chunks that were written together tend to be read and to be dropped together, so they keep their order.
	slices.Sort(from.entries)
	for _, i := range from.entries {
		if stored, err = from.pack.stored(file, i, stored); err != nil {
			return nil, w.pool.noteDamage(err, from.pack.ID, file)
		}
		w.mu.Lock()
		full, err := w.appendLocked(from.pack.entries[i].id, stored)
		w.mu.Unlock()
		if full != nil {
			sealed, sealErr := w.seal(full)
			built, err = append(built, sealed), errors.Join(err, sealErr)
		}
		if err != nil {
			return nil, err
		}
	}
	return built, nil
}
