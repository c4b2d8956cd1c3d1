package delta

import (
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"math/bits"
)

// index finds a page of the base by its content, in 12 bytes for each. Its seed is random, so that a workload cannot
// choose pages that crowd one slot.
type index struct {
	seed maphash.Seed
	// slots is an open-addressed table.
	slots []slot
}

type slot struct {
	tag uint32
	// source is 0 in a free slot.
	source uint32
}

func newIndex(base *io.SectionReader) (*index, error) {
	x := &index{seed: maphash.MakeSeed()}
	if base == nil || base.Size() < pageBytes {
		return x, nil
	}
	pages := min(base.Size()/pageBytes, math.MaxUint32)
	x.slots = make([]slot, pages+pages/2+1)
	chunk := make([]byte, chunkBytes)
	for first := int64(0); first < pages; first += chunkBytes / pageBytes {
		chunk = chunk[:min((pages-first)*pageBytes, chunkBytes)]
		if _, err := base.ReadAt(chunk, first*pageBytes); err != nil {
			return nil, fmt.Errorf("read the base: %w", err)
		}
		for i := range len(chunk) / pageBytes {
			if place, tag := x.locate(page(chunk, i)); place.source == 0 {
				*place = slot{tag, uint32(first) + uint32(i) + 1}
			}
		}
	}
	return x, nil
}

// locate returns the slot that has a page, or the free one where it belongs.
func (x *index) locate(page []byte) (*slot, uint32) {
	hash := maphash.Bytes(x.seed, page)
	i, _ := bits.Mul64(hash, uint64(len(x.slots)))
	for x.slots[i].source != 0 && x.slots[i].tag != uint32(hash) {
		i = (i + 1) % uint64(len(x.slots))
	}
	return &x.slots[i], uint32(hash)
}

// find returns the source that probably has a page, or 0.
func (x *index) find(page []byte) uint64 {
	if x.slots == nil {
		return 0
	}
	place, _ := x.locate(page)
	return uint64(place.source)
}
