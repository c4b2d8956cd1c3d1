// Package imagecache owns the ready-to-restore checkpoints of the snapshots that are stored as deltas. It evicts the least
// recently used to stay within a limit, and to keep the disk from filling. An image is never synced, since it is verified
// before use and can always be rebuilt.
package imagecache

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// The cache shrinks to keep a tenth of the file system free, or maxHeadroom if that is less.
const (
	headroomShare = 10
	maxHeadroom   = 4 << 30
)

// Cache is a directory with a subdirectory for each image, named as its snapshot is.
type Cache struct {
	dir     string
	staging staging.Area

	// mu guards what follows, and is held across each rename. It may be taken under the catalog's lock.
	mu           sync.Mutex
	images       map[string]*image
	pins         map[string]int
	bytes, limit int64
}

type image struct {
	bytes             int64
	used, leasedUntil time.Time
}

// Open creates dir if it is missing. The cache neither counts nor evicts the images in it until they are adopted.
func Open(dir string, area staging.Area, limit int64) (*Cache, error) {
	return &Cache{dir: dir, staging: area, limit: limit, images: map[string]*image{}, pins: map[string]int{}}, os.MkdirAll(dir, 0o700)
}

// SetLimit bounds the bytes of the images, and evicts any excess.
func (c *Cache) SetLimit(bytes int64) {
	c.mu.Lock()
	c.limit = bytes
	c.mu.Unlock()
	c.Trim(0)
}

// Path returns where a snapshot's image is, if it is cached.
func (c *Cache) Path(name string) string { return filepath.Join(c.dir, name) }

// OnDisk lists the directory, which has the images that an earlier process left.
func (c *Cache) OnDisk() ([]os.DirEntry, error) { return os.ReadDir(c.dir) }

// Adopt takes over an image that an earlier process left.
func (c *Cache) Adopt(name string) {
	adopted := &image{}
	files, _ := os.ReadDir(c.Path(name)) // An unreadable image fails its verification, and is rebuilt.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			adopted.bytes, adopted.used = adopted.bytes+info.Size(), info.ModTime()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.images[name] = adopted
	c.bytes += adopted.bytes
}

// Add moves a directory of verified files into the cache. It does nothing if the image is there already, as happens when
// a load races with the end of a publish.
func (c *Cache) Add(name, dir string, bytes int64) (added bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.images[name] != nil {
		return false, nil
	}
	if err := os.Rename(dir, c.Path(name)); err != nil {
		return false, err
	}
	c.images[name] = &image{bytes: bytes, used: time.Now()}
	c.bytes += bytes
	return true, nil
}

// Evict takes an image out of the cache even if it is pinned, and returns a path for the caller to remove.
func (c *Cache) Evict(name string) (trash string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.evictLocked(name)
}

func (c *Cache) evictLocked(name string) (trash string, err error) {
	if trash, err = c.staging.Trash(c.Path(name)); err == nil {
		c.forgetLocked(name)
	}
	return trash, err
}

// Forget undoes Adopt: the image stays on disk, and is no longer counted or evicted.
func (c *Cache) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetLocked(name)
}

func (c *Cache) forgetLocked(name string) {
	if image := c.images[name]; image != nil {
		c.bytes -= image.bytes
		delete(c.images, name)
	}
}

// Pin notes a use of an image, which need not be cached yet, and keeps it from eviction until Unpin.
func (c *Cache) Pin(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins[name]++
	if image := c.images[name]; image != nil {
		image.used = time.Now()
	}
}

// Unpin ends one Pin, and trims the cache if it is over its limit.
func (c *Cache) Unpin(name string) {
	c.mu.Lock()
	if c.pins[name]--; c.pins[name] == 0 {
		delete(c.pins, name)
	}
	over := c.bytes > c.limit
	c.mu.Unlock()
	if over {
		c.Trim(0)
	}
}

// Lease keeps an image from eviction for a while.
func (c *Cache) Lease(name string, duration time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if image := c.images[name]; image != nil {
		image.leasedUntil = time.Now().Add(duration)
	}
}

// Trim evicts images until one more of the given size would fit, both in the limit and on the disk.
func (c *Cache) Trim(bytes int64) {
	shortage := c.DiskShortage(bytes)
	c.evictIdle(func() int64 { return max(shortage, c.bytes+bytes-c.limit) })
}

// FreeDisk evicts images until the disk has room for bytes that will be stored outside the cache.
func (c *Cache) FreeDisk(bytes int64) {
	shortage := c.DiskShortage(bytes)
	c.evictIdle(func() int64 { return shortage })
}

// Clear evicts every image that is not in use, and reports whether there was one.
func (c *Cache) Clear() bool { return c.evictIdle(func() int64 { return math.MaxInt64 }) }

// DiskShortage returns how much must be freed for the disk to keep its headroom after bytes more are written.
func (c *Cache) DiskShortage(bytes int64) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(c.dir, &fs) != nil || fs.Blocks == 0 {
		return 0
	}
	return min(int64(fs.Blocks)*fs.Frsize/headroomShare, maxHeadroom) + bytes - int64(fs.Bavail)*fs.Frsize
}

// evictIdle frees the number of bytes that wanted returns, and calls it under c.mu. An image that cannot be evicted is no
// reason to fail the caller, and the next call tries it again.
func (c *Cache) evictIdle(wanted func() int64) (evicted bool) {
	var trash []string
	c.mu.Lock()
	if excess := wanted(); excess > 0 {
		for _, name := range c.idleLocked() {
			bytes := c.images[name].bytes
			if path, err := c.evictLocked(name); err == nil {
				trash = append(trash, path)
				excess -= bytes
			}
			if excess <= 0 {
				break
			}
		}
	}
	c.mu.Unlock()
	for _, path := range trash {
		_ = os.RemoveAll(path)
	}
	return len(trash) > 0
}

// idleLocked names the images that may be evicted, the least recently used first.
func (c *Cache) idleLocked() (names []string) {
	now := time.Now()
	for name, image := range c.images {
		if c.pins[name] == 0 && now.After(image.leasedUntil) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return c.images[a].used.Compare(c.images[b].used) })
	return names
}
