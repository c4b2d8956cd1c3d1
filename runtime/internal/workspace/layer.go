package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

// A layer's directory has these two files, and the packs of its tree, which each snapshot over it needs.
const layerRecordFile, layerVolumeFile = "layer.json", "layer.ext4"

// layerRecord says where a layer came from.
type layerRecord struct {
	Version int           `json:"version"`
	Tree    snapshot.Tree `json:"tree"`
	// Snapshot is the one that it was made for. While that is here, the layer stays for the next workspace from it.
	Snapshot string `json:"snapshot,omitempty"`
	// Volume is the one that the tree was read from, if that is known, and Sequence is when.
	Volume   string `json:"volume,omitempty"`
	Sequence int64  `json:"sequence,omitempty"`
}

// layer is a tree that is written to a volume once, and never changed.
type layer struct {
	id, dir string
	layerRecord
	// pins counts the workspaces that are being made with it. The store's lock guards it.
	pins int

	// building is held while it is made or mounted, and guards the rest.
	building sync.Mutex
	volume   *volume.Volume
	links    *tree.Node
}

// layerID does not depend on which packs have a tree's chunks.
func layerID(t snapshot.Tree) string {
	sum := sha256.New()
	for _, chunk := range t.Listing {
		sum.Write(chunk[:])
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// readLayers passes over a layer whose record cannot be read. It is replaced if it is needed again.
func (s *Store) readLayers() error {
	ids, err := os.ReadDir(filepath.Join(s.dir, layersDir))
	for _, id := range ids {
		l := &layer{id: id.Name(), dir: filepath.Join(s.dir, layersDir, id.Name())}
		if readJSON(filepath.Join(l.dir, layerRecordFile), &l.layerRecord) == nil && l.Version == formatVersion {
			s.layers[l.id] = l
		}
	}
	return err
}

func (s *Store) hasLayer(t snapshot.Tree) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.layers[layerID(t)] != nil
}

// layer returns the mounted layer of a tree, which it makes unless there is a sound one. readFrom may be empty.
func (b *builder) layer(ctx context.Context, t stored, readFrom string) (*layer, error) {
	s, id := b.store, layerID(t.Tree)
	s.mu.Lock()
	l := s.layers[id]
	if l == nil {
		l = &layer{id: id, dir: filepath.Join(s.dir, layersDir, id)}
		l.layerRecord = layerRecord{formatVersion, t.Tree, b.from.Snapshot, readFrom, b.from.Position.Sequence}
		s.layers[id] = l
	}
	l.pins++
	s.mu.Unlock()
	b.done = append(b.done, func() { s.unpin(l) })

	l.building.Lock()
	defer l.building.Unlock()
	if l.mount() == nil {
		return l, nil
	}
	if err := s.build(ctx, l, t); err != nil {
		return nil, fmt.Errorf("write the shared files: %w", err)
	}
	return l, nil
}

func (s *Store) build(ctx context.Context, l *layer, t stored) error {
	root, err := s.load(t)
	if err != nil {
		return err
	}
	dir, remove, err := s.newHolder()
	if err != nil {
		return err
	}
	defer remove()
	shared, linked := tree.Split(root)
	bytes, inodes := shared.Usage()
	v, _, err := s.makeVolume(ctx, filepath.Join(dir, layerVolumeFile), shared, t, volume.Size{Bytes: bytes + bytes/8, Inodes: inodes + spareInodes}, volume.Format)
	if err != nil {
		return err
	}
	s.mu.Lock()
	l.Tree = t.Tree
	s.mu.Unlock()
	err = errors.Join(s.snapshots.HoldPacks(t.holder, dir, t.Tree), writeJSON(filepath.Join(dir, layerRecordFile), l.layerRecord, true), syncFile(dir))
	if err == nil {
		err = errors.Join(s.removeStaged(l.dir), os.Rename(dir, l.dir), syncFile(filepath.Dir(l.dir)))
	}
	if err != nil {
		return errors.Join(err, v.Close())
	}
	l.volume, l.links = v, linked
	return nil
}

// mount needs the layer's lock.
func (l *layer) mount() (err error) {
	if l.volume == nil {
		l.volume, err = volume.Open(filepath.Join(l.dir, layerVolumeFile), func() error { return nil })
	}
	return err
}

// mountedLayer returns a layer that a workspace lies over, which keeps it from being removed.
func (s *Store) mountedLayer(t snapshot.Tree) (*layer, error) {
	s.mu.Lock()
	l := s.layers[layerID(t)]
	s.mu.Unlock()
	if l == nil {
		return nil, fmt.Errorf("the shared files in %s are missing: put them back, or revert the actor", filepath.Join(s.dir, layersDir, layerID(t)))
	}
	l.building.Lock()
	defer l.building.Unlock()
	return l, l.mount()
}

// linked returns the files that the layer leaves out.
func (l *layer) linked(s *Store) (*tree.Node, error) {
	l.building.Lock()
	defer l.building.Unlock()
	if l.links == nil {
		root, err := s.load(stored{l.Tree, l.dir})
		if err != nil {
			return nil, err
		}
		_, l.links = tree.Split(root)
	}
	return l.links, nil
}

// pinLatestOf returns the latest layer that was read from a volume no later than sequence, or nil.
func (s *Store) pinLatestOf(volume string, sequence int64) (latest *layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.layers {
		if volume != "" && l.Volume == volume && l.Sequence <= sequence && (latest == nil || l.Sequence > latest.Sequence) {
			latest = l
		}
	}
	if latest != nil {
		latest.pins++
	}
	return latest
}

func (s *Store) unpin(l *layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.pins--
}

func (l *layer) unmount() {
	l.building.Lock()
	defer l.building.Unlock()
	if l.volume != nil {
		_ = l.volume.Close() // Closing a directory does not fail.
		l.volume = nil
	}
}

func (s *Store) unmountLayers() {
	s.mu.Lock()
	layers := slices.Collect(maps.Values(s.layers))
	s.mu.Unlock()
	for _, l := range layers {
		l.unmount()
	}
}

// collectLayers removes the layers that no workspace lies over, but for those that wanted keeps. It removes none while a
// workspace cannot be read.
func (s *Store) collectLayers(wanted func(*layer) bool) {
	trash := map[*layer]string{}
	s.mu.Lock()
	used, unknown := map[string]bool{}, false
	for _, w := range slices.Concat(slices.Collect(maps.Values(s.kept)), slices.Collect(maps.Keys(s.inUse))) {
		unknown = unknown || w.fault != nil
		for _, c := range w.record.Containers {
			for _, t := range c.Workspace.Layers {
				used[layerID(t)] = true
			}
		}
	}
	for id, l := range s.layers {
		if unknown || used[id] || l.pins > 0 || wanted(l) {
			continue
		}
		moved := s.stagingPath()
		if err := os.Rename(l.dir, moved); err == nil || errors.Is(err, os.ErrNotExist) {
			trash[l] = moved
			delete(s.layers, id)
		}
	}
	s.mu.Unlock()
	for l, dir := range trash {
		l.unmount()
		_ = s.removeStaged(dir) // The next Open tries again.
	}
}
