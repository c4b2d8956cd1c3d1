package packs

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// The table is rebuilt at maxLoad percent of its slots in use, and then has freshLoad percent in use.
const (
	maxLoad   = 70
	freshLoad = 40
)

// seed keeps a workload from choosing content whose IDs crowd one part of the table.
var seed = maphash.MakeSeed()

// index finds every pack that has a chunk. It is a hash table with linear probing whose slots point at the packs' own
// entries, so it adds 11 to 20 bytes to the 40 of an entry. A map would hold each ID a second time.
type index struct {
	// packs are in the order of their addition. One that was removed is nil until the next rebuild.
	packs []*pack
	slots []slot
	// used counts the slots that are not empty, and dead those of them whose pack was removed.
	used, dead int
}

// slot is empty if pack is 0. Otherwise pack is one more than a position in index.packs.
type slot struct {
	pack uint32
	// entry has the first byte of the chunk's ID above its entryBits, which spares most probes a visit to the pack.
	entry uint32
}

// entryBits are enough to count the entries that fit in format.MaxPackBytes.
const entryBits = 24

func (x *index) add(p *pack) {
	x.packs = append(x.packs, p)
	if (x.used+len(p.entries))*100 > len(x.slots)*maxLoad {
		x.rebuild()
	} else {
		x.insert(len(x.packs) - 1)
	}
}

func (x *index) remove(id string) {
	at := slices.IndexFunc(x.packs, func(p *pack) bool { return p != nil && p.ID == id })
	if at < 0 {
		return
	}
	x.dead += len(x.packs[at].entries)
	if x.packs[at] = nil; x.dead*2 > x.used {
		x.rebuild()
	}
}

func (x *index) empty() bool { return x.used == x.dead }

func (x *index) rebuild() {
	x.packs = slices.DeleteFunc(x.packs, func(p *pack) bool { return p == nil })
	count := 0
	for _, p := range x.packs {
		count += len(p.entries)
	}
	x.slots, x.used, x.dead = make([]slot, count*100/freshLoad), 0, 0
	for at := range x.packs {
		x.insert(at)
	}
}

func (x *index) insert(at int) {
	entries := x.packs[at].entries
	for i := range entries {
		s := x.first(&entries[i].id)
		for x.slots[s].pack != 0 {
			s = x.next(s)
		}
		x.slots[s] = slot{uint32(at + 1), uint32(entries[i].id[0])<<entryBits | uint32(i)}
	}
	x.used += len(entries)
}

func (x *index) first(id *format.ChunkID) int {
	s, _ := bits.Mul64(maphash.Bytes(seed, id[:]), uint64(len(x.slots)))
	return int(s)
}

func (x *index) next(s int) int {
	if s++; s == len(x.slots) {
		return 0
	}
	return s
}

// find yields each place of a chunk: a position in x.packs, and an entry of that pack.
func (x *index) find(id format.ChunkID) iter.Seq2[int, uint32] {
	return func(yield func(int, uint32) bool) {
		if len(x.slots) == 0 {
			return
		}
		for s := x.first(&id); x.slots[s].pack != 0; s = x.next(s) {
			if byte(x.slots[s].entry>>entryBits) != id[0] {
				continue
			}
			at, i := int(x.slots[s].pack-1), x.slots[s].entry&(1<<entryBits-1)
			if p := x.packs[at]; p != nil && p.entries[i].id == id && !yield(at, i) {
				return
			}
		}
	}
}
