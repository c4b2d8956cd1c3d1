package catalog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

const (
	// copyMarker is a file in each local snapshot that the bucket has too. Its modification time is the snapshot's last use.
	copyMarker = "shared"
	// recentUse keeps a copy that a restore may be about to open.
	recentUse = 10 * time.Minute
)

// MarkCopy records that the bucket has the snapshot in dir too, so that it may be evicted or fetched again.
func MarkCopy(dir string) error { return os.WriteFile(filepath.Join(dir, copyMarker), nil, 0o600) }

// IsCopy reports whether a snapshot has been marked as a copy.
func (c *Catalog) IsCopy(name string) bool {
	return staging.Exists(filepath.Join(c.Path(name), copyMarker))
}

// Pin notes a use of a snapshot, and keeps its local copy and its cached image from eviction until unpin, which can be
// repeated.
func (c *Catalog) Pin(name string) (unpin func()) {
	now := time.Now()
	c.config.Images.Pin(name)
	c.mu.Lock()
	c.pins[name]++
	e := c.entries[name]
	isCopy := e != nil && !e.copyUsed.IsZero()
	if isCopy {
		e.copyUsed = now
	}
	c.mu.Unlock()
	if isCopy {
		_ = os.Chtimes(filepath.Join(c.Path(name), copyMarker), time.Time{}, now) // Only the order of eviction depends on it.
	}
	return sync.OnceFunc(func() {
		c.mu.Lock()
		decrement(c.pins, name)
		c.mu.Unlock()
		c.config.Images.Unpin(name)
	})
}

// TrimCopies deletes the least recently used idle copies until all copies take at most limit bytes. A pack counts once,
// however many copies have it.
func (c *Catalog) TrimCopies(limit int64) error {
	excess, packRefs := -limit, map[unique.Handle[format.Pack]]int{}
	c.mu.Lock()
	for _, e := range c.entries {
		if e.copyUsed.IsZero() {
			continue
		}
		excess += e.storedBytes
		for _, pack := range e.packs {
			if packRefs[pack]++; packRefs[pack] == 1 {
				excess += pack.Value().Size
			}
		}
	}
	c.mu.Unlock()
	return c.evictCopies(func() bool { return excess > 0 }, func(e *Entry) {
		excess -= e.storedBytes
		for _, pack := range e.packs {
			if packRefs[pack]--; packRefs[pack] == 0 {
				excess -= pack.Value().Size
			}
		}
	})
}

// FreeDisk deletes the least recently used idle copies until the disk has room for bytes. It asks the disk after each,
// since holders that the catalog does not know may keep a copy's packs.
func (c *Catalog) FreeDisk(bytes int64) error {
	return c.evictCopies(func() bool { return c.config.Images.DiskShortage(bytes) > 0 }, func(*Entry) {})
}

// evictCopies deletes idle copies for as long as more returns true, and calls evicted with each.
func (c *Catalog) evictCopies(more func() bool, evicted func(*Entry)) (err error) {
	if !more() {
		return nil
	}
	var candidates []*Entry
	c.mu.Lock()
	for _, e := range c.entries {
		if c.idleLocked(e) {
			candidates = append(candidates, e)
		}
	}
	slices.SortFunc(candidates, func(a, b *Entry) int { return a.copyUsed.Compare(b.copyUsed) })
	c.mu.Unlock()
	for ; len(candidates) > 0 && more(); candidates = candidates[1:] {
		err = errors.Join(err, c.deleteIf(candidates[0].Name, c.idleLocked))
		evicted(candidates[0])
	}
	return err
}

// idleLocked is false for a snapshot that the bucket lacks, one that is in use, and a base that is needed here.
func (c *Catalog) idleLocked(e *Entry) bool {
	return !e.copyUsed.IsZero() && time.Since(e.copyUsed) > recentUse && c.pins[e.Name] == 0 && c.baseRefs[e.ID] == 0
}
