package snapshot

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultImageCacheBytes bounds the cached images unless CacheImages is called.
const DefaultImageCacheBytes = 10 << 30

const (
	// loadLease keeps an image that Load returned, for a restore that is about to open it.
	loadLease = time.Minute
	// The cache gives way to keep a tenth of the file system free, or maxHeadroom if that is less.
	headroomShare = 10
	maxHeadroom   = 4 << 30
)

// cachedImage is the checkpoint that a delta stands for, ready to restore. It is never synced and can always be remade.
type cachedImage struct {
	bytes        int64
	used, leased time.Time
}

// CacheImages bounds the ready-to-restore images of snapshots that are stored as differences. The least recently used
// go first, and one that is in use stays whatever the bound. Call it before the store is first used.
func (s *Store) CacheImages(bytes int64) {
	s.imageLimit = bytes
	s.trimImages(0)
}

func (s *Store) imagePath(name string) string { return filepath.Join(s.dir, imagesDir, name) }

// scanImages takes over the images of an earlier process. None is used before it has been checked.
func (s *Store) scanImages() error {
	dirs, err := os.ReadDir(filepath.Join(s.dir, imagesDir))
	for _, dir := range dirs {
		switch e := s.entries[dir.Name()]; {
		case e == nil || e.whole:
			err = errors.Join(err, os.RemoveAll(s.imagePath(dir.Name())))
		case !e.newer:
			image := &cachedImage{}
			files, _ := os.ReadDir(s.imagePath(e.name))
			for _, file := range files {
				if info, err := file.Info(); err == nil {
					image.bytes, image.used = image.bytes+info.Size(), info.ModTime()
				}
			}
			s.images[e.name] = image
			s.imageBytes += image.bytes
		}
	}
	return err
}

// cacheImage moves a directory of right files into the cache, unless their snapshot has been deleted meanwhile.
func (s *Store) cacheImage(e *entry, dir string, stamps []stamp) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := s.entries[e.name]; now == nil || now.id != e.id {
		return ErrNotFound
	}
	if s.images[e.name] != nil {
		// A load and the end of Publish have both made it.
		return nil
	}
	if err := os.Rename(dir, s.imagePath(e.name)); err != nil {
		return err
	}
	image := &cachedImage{used: time.Now()}
	for _, stamp := range stamps {
		image.bytes += stamp.size
	}
	s.images[e.name], e.checked = image, stamps
	s.imageBytes += image.bytes
	return nil
}

// evict takes an image out of the cache, and returns what to remove once s.mu, which it needs, is released.
func (s *Store) evict(name string) (doomed string, err error) {
	if doomed, err = s.condemn(s.imagePath(name)); err != nil {
		return "", err
	}
	if image := s.images[name]; image != nil {
		s.imageBytes -= image.bytes
		delete(s.images, name)
	}
	if e := s.entries[name]; e != nil {
		e.checked = nil
	}
	return doomed, nil
}

// trimImages brings the cache within its bound and off a disk that is nearly full, with room for as many more bytes.
func (s *Store) trimImages(room int64) {
	shortage := s.shortage(room)
	s.evictIdle(func() int64 { return max(shortage, s.imageBytes+room-s.imageLimit) })
}

// freeDisk has the cache give way to bytes that will not be part of it.
func (s *Store) freeDisk(room int64) {
	shortage := s.shortage(room)
	s.evictIdle(func() int64 { return shortage })
}

// DropImages evicts every cached image that is not in use, as for a full disk, and reports whether there was one.
func (s *Store) DropImages() bool { return s.evictIdle(func() int64 { return math.MaxInt64 }) }

// shortage is how far the disk would be from its headroom with as many more bytes on it.
func (s *Store) shortage(room int64) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(s.dir, &fs) != nil || fs.Blocks == 0 {
		return 0
	}
	return min(int64(fs.Blocks)*fs.Frsize/headroomShare, maxHeadroom) + room - int64(fs.Bavail)*fs.Frsize
}

// evictIdle frees as many bytes as wanted, which is called under s.mu, asks for. What it cannot remove is no reason to
// fail its caller, and is tried again by the next.
func (s *Store) evictIdle(wanted func() int64) (evicted bool) {
	var doomed []string
	s.mu.Lock()
	if excess := wanted(); excess > 0 {
		for _, name := range s.idleImages() {
			bytes := s.images[name].bytes
			if path, err := s.evict(name); err == nil {
				doomed = append(doomed, path)
				excess -= bytes
			}
			if excess <= 0 {
				break
			}
		}
	}
	s.mu.Unlock()
	for _, path := range doomed {
		_ = os.RemoveAll(path)
	}
	return len(doomed) > 0
}

// idleImages names the images that may be evicted, the least recently used first. It needs s.mu.
func (s *Store) idleImages() (names []string) {
	now := time.Now()
	for name, image := range s.images {
		if e := s.entries[name]; s.pins[name] == 0 && now.After(image.leased) && (e == nil || !e.newer) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return s.images[a].used.Compare(s.images[b].used) })
	return names
}
