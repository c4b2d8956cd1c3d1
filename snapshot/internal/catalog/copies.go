package catalog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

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

// TrimCopies deletes the least recently used copies until the rest take at most limit bytes. It never deletes a snapshot
// that the bucket lacks, one that is in use, or a base that is needed here.
func (c *Catalog) TrimCopies(limit int64) (err error) {
	evictable := func(e *Entry) bool {
		return !e.copyUsed.IsZero() && time.Since(e.copyUsed) > recentUse && c.pins[e.Name] == 0 && c.baseRefs[e.ID] == 0
	}
	var candidates []*Entry
	excess := -limit
	c.mu.Lock()
	for _, e := range c.entries {
		if !e.copyUsed.IsZero() {
			excess += e.storedBytes
		}
		if evictable(e) {
			candidates = append(candidates, e)
		}
	}
	if excess > 0 {
		slices.SortFunc(candidates, func(a, b *Entry) int { return a.copyUsed.Compare(b.copyUsed) })
	}
	c.mu.Unlock()
	for ; excess > 0 && len(candidates) > 0; candidates = candidates[1:] {
		excess -= candidates[0].storedBytes
		err = errors.Join(err, c.deleteIf(candidates[0].Name, evictable))
	}
	return err
}
