package workspace

import (
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

// Volumes are sparse, so their limits may add up to more than the host's disk. A write that the host refuses would cost a
// volume its unsynced data, so the workloads get ENOSPC earlier, while the disk still has a reserve.
const (
	reserveShare = 20
	maxReserve   = 1 << 30
	// fastestFill is the rate, in bytes a second, that the checks of the disk keep up with.
	fastestFill = 4 << 30
)

// disk returns the free bytes of the host's disk, and how many of them are its reserve.
func (s *Store) disk() (free, reserve int64) {
	var st unix.Statfs_t
	// A file system that has no fixed size reports none.
	if unix.Statfs(s.dir, &st) != nil || st.Blocks == 0 {
		return math.MaxInt64 / 2, 0
	}
	return int64(st.Bavail) * st.Frsize, min(int64(st.Blocks)*st.Frsize/reserveShare, maxReserve)
}

// LeaveFree has workloads get ENOSPC, and caches give way, before less than a share of the disk is free. A snapshot may still
// use that room. It must be called before Start.
func (s *Store) LeaveFree(percent int) { s.freePercent = int64(percent) }

// floor is the bytes that LeaveFree asks for.
func (s *Store) floor() int64 {
	var st unix.Statfs_t
	if s.freePercent == 0 || unix.Statfs(s.dir, &st) != nil {
		return 0
	}
	return int64(st.Blocks) * st.Frsize / 100 * s.freePercent
}

// roomOf is the most that a container may hold now. It needs the lock.
func (s *Store) roomOf(c snapshot.Container, used volume.Usage) int64 {
	free, reserve := s.disk()
	return min(c.DiskBytes, used.Bytes+max(free-s.floor()-reserve-s.unwritten, 0))
}

// limit needs the store's lock.
func (w *Workspace) limit(container int) error {
	used, err := w.volumes[container].Usage()
	if err != nil {
		return err
	}
	return w.volumes[container].Limit(w.store.roomOf(w.record.Containers[container], used))
}

// ration sets the limits of the workspaces in use, and returns what they may still take of the disk together. It holds the lock
// for one workspace at a time, so that a start does not wait for all.
func (s *Store) ration() (headroom int64) {
	s.mu.Lock()
	inUse := slices.Collect(maps.Keys(s.inUse))
	s.mu.Unlock()
	var unwritten int64
	measured := map[*volume.Volume]volume.Usage{}
	for _, w := range inUse {
		w.change(func() {
			for _, v := range w.volumes {
				used, err := v.Usage()
				if unwritten += used.Unwritten; err != nil {
					s.log.Error(staleLimit, "actor", w.id, "error", err)
				} else {
					measured[v] = used
				}
			}
		})
	}
	s.mu.Lock()
	s.unwritten = unwritten
	s.mu.Unlock()
	for _, w := range inUse {
		w.change(func() {
			for i, v := range w.volumes {
				if used, ok := measured[v]; !ok {
					continue
				} else if err := v.Limit(s.roomOf(w.record.Containers[i], used)); err != nil {
					s.log.Error(staleLimit, "actor", w.id, "error", err)
				}
			}
		})
	}
	free, reserve := s.disk()
	return free - s.floor() - reserve - unwritten
}

const staleLimit = "an actor's limit on files may be out of date"

// smallWrite is as much as is tried on any disk, however full.
const smallWrite = 1 << 20

// MakeRoom evicts caches until the disk can take some bytes and keep half its reserve, or else fails with ENOSPC.
func (s *Store) MakeRoom(bytes int64) error {
	lacking := func() int64 {
		free, reserve := s.disk()
		return bytes + reserve/2 - free
	}
	if bytes <= smallWrite || lacking() <= 0 {
		return nil
	}
	s.snapshots.FreeDisk(bytes)
	if s.evict(func() bool { return lacking() > 0 }); lacking() > 0 {
		return fmt.Errorf("free at least %d MiB: %w", lacking()>>20+1, &fs.PathError{Op: "write to", Path: s.dir, Err: unix.ENOSPC})
	}
	return nil
}

// tend keeps the limits and the cache current.
func (s *Store) tend() {
	reviewed := time.Now()
	for due, full := true, false; ; {
		headroom := s.ration()
		full = s.guardDisk(full)
		if _, reserve := s.disk(); headroom < reserve {
			wanted := s.floor() + 2*reserve
			s.snapshots.FreeDisk(wanted - reserve)
			s.evict(func() bool {
				free, _ := s.disk()
				return free < wanted
			})
		}
		if due || time.Since(reviewed) >= time.Minute {
			s.trimCache()
			reviewed, due = time.Now(), false
		}
		const shortest, longest = 250 * time.Millisecond, 5 * time.Second
		wait := min(max(time.Duration(headroom/(fastestFill/1000))*time.Millisecond, shortest), longest)
		select {
		case <-s.life.Done():
			return
		case <-s.wake:
			// Each review looks at every workspace, so one serves all that end at about the same time.
			due = true
			time.Sleep(shortest)
		case <-time.After(wait):
		}
	}
}

// trimVolumes takes back the room of removed files. It runs beside tend, which must not wait for a disk. It rests twenty
// times as long as it works, since a volume that once had very many files is trimmed each time for nothing.
func (s *Store) trimVolumes() {
	for took := time.Duration(0); ; {
		select {
		case <-s.life.Done():
			return
		case <-time.After(max(time.Second, 20*took)):
		}
		began := time.Now()
		var volumes []*volume.Volume
		s.mu.Lock()
		for _, w := range s.kept {
			volumes = append(volumes, w.volumes...)
		}
		s.mu.Unlock()
		for _, v := range volumes {
			if err := v.Trim(); err != nil {
				s.log.Debug("the room of an actor's removed files stays taken", "error", err)
			}
		}
		took = time.Since(began)
	}
}
