package workspace

import (
	"context"
	"slices"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
)

// nearShare is how much of a tree may differ from an existing layer for that to serve in its place.
const nearShare = 16

// inherit adds files to the layers, and returns what the new workspace needs a copy of. volume is the one that they were
// read from.
func (b *builder) inherit(ctx context.Context, files stored, volume string, layers []stored) (own *tree.Node, _ []stored, err error) {
	if !b.store.hasLayer(files.Tree) {
		if own, err = b.store.load(files); err != nil || len(own.Children) == 0 {
			return own, layers, err
		}
		if changes, near := b.near(own, volume); changes != nil {
			return changes, append(layers, near), nil
		}
	}
	l, err := b.layer(ctx, files, volume)
	if err == nil {
		own, err = l.linked(b.store)
	}
	return own, append(layers, files), err
}

// near looks for a layer from an earlier snapshot of the same volume, so that the forks of a parent that goes on working
// share all but its latest changes. It returns those changes, or nil.
func (b *builder) near(files *tree.Node, volume string) (changes *tree.Node, layer stored) {
	l := b.store.pinLatestOf(volume, b.from.Position.Sequence)
	if l == nil {
		return nil, stored{}
	}
	b.done = append(b.done, func() { b.store.unpin(l) })
	l.building.Lock()
	layer = stored{l.Tree, l.dir}
	l.building.Unlock()
	earlier, err := b.store.loadShared(layer)
	if err != nil {
		return nil, stored{} // A new layer does not need it.
	}
	changes, ok := tree.Since(earlier, files)
	if !ok {
		return nil, stored{}
	}
	all, _ := files.Usage()
	if changed, _ := changes.Usage(); changed > all/nearShare {
		return nil, stored{}
	}
	return changes, layer
}

// flatten merges layers until one overlay can have them all. Of too many, it keeps apart the first, which every actor of a golden
// build shares, and the last, which its siblings do. The kernel also refuses a layer that comes twice, as does the tree of a fork
// that has only its parent's hard links.
func (b *builder) flatten(layers []stored) ([]stored, error) {
	for {
		from, to := repeatIn(layers)
		if to == 0 && len(layers) <= maxLayers {
			return layers, nil
		} else if to == 0 {
			from, to = 1, len(layers)-1
		}
		var trees []*tree.Node
		for _, layer := range layers[from:to] {
			root, err := b.store.loadShared(layer)
			if err != nil {
				return nil, err
			}
			trees = append(trees, root)
		}
		merged, err := b.restate(tree.Compose(trees...), layers[len(layers)-1].Scope)
		if err != nil {
			return nil, err
		}
		layers = slices.Concat(layers[:from], []stored{merged}, layers[to:])
	}
}

// repeatIn returns the bounds of some layers that begin and end with the same one, or zeros.
func repeatIn(layers []stored) (from, to int) {
	for last, t := range layers {
		if first := slices.IndexFunc(layers, func(other stored) bool { return layerID(other.Tree) == layerID(t.Tree) }); first < last {
			return first, last + 1
		}
	}
	return 0, 0
}

// rebase prepares trees, the lowest first, for another image than the one that they were made over.
func (b *builder) rebase(trees []stored, oldImage string) ([]stored, error) {
	trees = slices.Clone(trees)
	var under []*tree.Node
	for i, t := range trees {
		root, err := b.store.load(t)
		if err != nil {
			return nil, err
		}
		var between *tree.Node
		if i > 0 {
			between = tree.Compose(under...)
		}
		changed := tree.Unhide(root, between, oldImage)
		if changed != root {
			if trees[i], err = b.restate(changed, t.Scope); err != nil {
				return nil, err
			}
		}
		under = append(under, changed)
	}
	return trees, nil
}

// restate stores a tree that was derived from stored ones.
func (b *builder) restate(root *tree.Node, scope string) (stored, error) {
	holder, remove, err := b.store.newHolder()
	if err != nil {
		return stored{}, err
	}
	b.done = append(b.done, remove)
	t, err := b.store.storeTree(holder, scope, func(sink tree.Sink) (*tree.Node, error) { return root, tree.KeepContent(sink, root) })
	return stored{t, holder}, err
}
