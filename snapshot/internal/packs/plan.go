package packs

import (
	"cmp"
	"slices"
)

// A tree has fewer than mergeCount packs in each tier. The limit of the highest tier is a quarter of a full pack, and that
// of each other is the next one's divided by mergeCount. So a byte is copied about once for each tier.
const (
	mergeCount = 8
	tierCount  = 3
)

// portion is the entries of a pack that a tree uses.
type portion struct {
	pack    *pack
	entries []uint32
}

// plan says where a tree's chunks come from. Each is in exactly one portion.
type plan struct {
	// keep are the packs that the tree refers to, and move those whose chunks are to be copied into new packs.
	keep, move []portion
}

// candidate is a pack that has some of a tree's chunks.
type candidate struct {
	pack    *pack
	members []member
	bytes   int64
	// counted says which of its entries are members.
	counted []bool
}

// member is a chunk, by its position among the tree's, and its entry in a candidate.
type member struct{ chunk, entry uint32 }

// choose finds packs for the chunks of the entries that are needed. It keeps a pack if at least half of it is chunks that
// no pack chosen before it has.
//
// It considers the packs with the most to offer first, and the oldest among equals. The result depends only on the chunks
// and the index, so a second writer with the same chunks finds the copies that the first has made, and makes none.
func choose(x *index, needed map[*pack][]bool) (plan, error) {
	candidates, chunks, err := candidatesFor(x, needed)
	if err != nil {
		return plan{}, err
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.bytes, a.bytes) })

	var chosen plan
	placed := make([]bool, chunks)
	for _, c := range candidates {
		if 2*c.unplacedBytes(placed) >= c.pack.Size-trailerBytes {
			chosen.keep = append(chosen.keep, c.take(placed))
		}
	}
	for _, c := range candidates {
		if c.unplacedBytes(placed) > 0 {
			chosen.move = append(chosen.move, c.take(placed))
		}
	}
	return chosen, nil
}

// candidatesFor returns the packs that have any needed chunk, the oldest first, and a bound on the members' chunk numbers.
func candidatesFor(x *index, needed map[*pack][]bool) (candidates []candidate, chunks uint32, err error) {
	candidates = make([]candidate, len(x.packs))
	for from, marks := range needed {
		for e, marked := range marks {
			if !marked {
				continue
			}
			found := false
			for at, i := range x.find(from.entries[e].id) {
				candidates[at].add(x.packs[at], member{chunks, i})
				found = true
			}
			if !found {
				return nil, 0, damage(from.ID, "was lost or damaged while the tree was written")
			}
			chunks++
		}
	}
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.pack == nil }), chunks, nil
}

// add counts an entry once, though its chunk may be marked as needed in several packs.
func (c *candidate) add(p *pack, m member) {
	if c.pack == nil {
		c.pack, c.counted = p, make([]bool, len(p.entries))
	}
	if !c.counted[m.entry] {
		c.counted[m.entry], c.members, c.bytes = true, append(c.members, m), c.bytes+p.weight(m.entry)
	}
}

func (c candidate) unplacedBytes(placed []bool) (bytes int64) {
	for _, m := range c.members {
		if !placed[m.chunk] {
			bytes += c.pack.weight(m.entry)
		}
	}
	return bytes
}

func (c candidate) take(placed []bool) portion {
	taken := portion{pack: c.pack}
	for _, m := range c.members {
		if !placed[m.chunk] {
			placed[m.chunk], taken.entries = true, append(taken.entries, m.entry)
		}
	}
	return taken
}

// tier is 0 for a pack that is too large to merge, and grows as packs get smaller.
func tier(size, packBytes int64) (tier int) {
	for limit := packBytes / 4; size < limit && tier < tierCount; limit /= mergeCount {
		tier++
	}
	return tier
}

// merged returns the plan with the packs of each crowded tier moved.
func (p plan) merged(packBytes int64) plan {
	var counts [tierCount + 1]int
	for _, kept := range p.keep {
		counts[tier(kept.pack.Size, packBytes)]++
	}
	next := plan{move: slices.Clone(p.move)}
	for _, kept := range p.keep {
		if t := tier(kept.pack.Size, packBytes); t > 0 && counts[t] >= mergeCount {
			next.move = append(next.move, kept)
		} else {
			next.keep = append(next.keep, kept)
		}
	}
	return next
}
