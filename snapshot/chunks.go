package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sluice-dev/sluice/snapshot/internal/packs"
)

// MaxChunkBytes bounds a chunk.
const MaxChunkBytes = packs.MaxChunkBytes

type (
	// ChunkWriter stores the chunks of one tree.
	ChunkWriter = packs.Writer
	// ChunkReader reads the chunks of one tree.
	ChunkReader = packs.Reader
)

var errNoHolder = errors.New("no holder is named")

// NewChunkWriter starts a tree whose packs a holder is to keep. Only trees of one scope share chunks.
//
// A holder is any directory on the store's file system. It keeps packs with hard links under HOLDER/packs/, so it needs
// nothing outside itself, even after a backup that has lost the hard links.
func (s *Store) NewChunkWriter(holder, scope string) (*ChunkWriter, error) {
	if holder == "" {
		return nil, fmt.Errorf("store a tree: %w", errNoHolder)
	}
	return s.packs.NewWriter(holder, scope), nil
}

// OpenChunks opens a tree that a holder keeps. A pack that is missing, or that a read finds damaged, is downloaded again
// if the bucket has it.
func (s *Store) OpenChunks(holder string, tree Tree) (_ *ChunkReader, err error) {
	defer wrap(&err, "open the packs of", holder)
	if err := checkTree(holder, tree); err != nil {
		return nil, err
	}
	return s.packs.NewReader(context.Background(), holder, tree)
}

// HoldPacks links a tree's packs from one holder into another, durably. It can be repeated. A pack that is missing or
// damaged is downloaded again if the bucket has it.
func (s *Store) HoldPacks(from, holder string, tree Tree) (err error) {
	defer wrap(&err, "hold packs in", holder)
	if err := checkTree(holder, tree); err != nil {
		return err
	}
	return s.packs.Hold(context.Background(), from, holder, tree.Packs)
}

// ReleasePacks removes a holder's links, and frees the packs that nothing else has. It can be repeated.
func (s *Store) ReleasePacks(holder string) error {
	if holder == "" {
		return fmt.Errorf("release packs: %w", errNoHolder)
	}
	return s.packs.Release(holder)
}

func checkTree(holder string, tree Tree) error {
	if holder == "" {
		return errNoHolder
	}
	return tree.Validate()
}

func (s *Store) fetchPack(ctx context.Context, id string, accept func(io.Reader) error) error {
	if s.bucket == nil {
		return ErrNotFound
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	return s.bucket.FetchPack(ctx, id, accept)
}
