package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Workspace is the files of a container, as trees that lie over its image.
type Workspace struct {
	// Layers are the trees that it shares with other actors, the lowest first: a golden build's, and a fork's parents'.
	Layers []Tree `json:"layers,omitempty"`
	// Own is what the container has written itself. It is empty before the first snapshot.
	Own Tree `json:"own,omitzero"`
	// Volume identifies the disk that Own was read from. Of two trees from one volume, the later descends from the earlier.
	Volume string `json:"volume,omitempty"`
}

// Tree is a stored directory tree. Its listing and the content of its files are chunks.
type Tree struct {
	// Scope is part of each chunk's ID, so that only trees of one scope share chunks.
	Scope string `json:"scope,omitempty"`
	// Listing is the chunks that describe its entries, in order.
	Listing []ChunkID `json:"listing,omitempty"`
	// Packs have every chunk that the tree needs.
	Packs []Pack `json:"packs,omitempty"`
}

// Pack is an immutable file of chunks.
type Pack struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

// ChunkID is the SHA-256 of a chunk's scope and content.
type ChunkID [sha256.Size]byte

// MarshalText returns the ID in hexadecimal.
func (id ChunkID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reverses MarshalText.
func (id *ChunkID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(id)) {
		return fmt.Errorf("%q is not the ID of a chunk", text)
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// Position puts the states of one actor's files in order.
type Position struct {
	Actor string `json:"actor"`
	// Generation and Epoch are the control plane's. Sequence grows with each snapshot or backup that one worker takes.
	Generation uint64 `json:"generation,omitempty"`
	Epoch      uint64 `json:"epoch,omitempty"`
	Sequence   int64  `json:"sequence,omitempty"`
}

// Compare is negative if p is earlier than other, and positive if it is later.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Generation, other.Generation), cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Sequence, other.Sequence))
}
