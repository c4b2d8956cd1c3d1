package workspace

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultCacheBytes bounds the saved workspaces unless Cache is called.
const DefaultCacheBytes = 50 << 30

// A workspace that was used lately stays mounted, which keeps its files' metadata in the kernel's memory.
const (
	maxIdleMounted = 32
	idleMountedFor = 10 * time.Minute
)

// Cache bounds the workspaces of suspended actors. The least recently used are evicted first.
func (s *Store) Cache(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cacheBytes = bytes
}

// Review has what is no longer needed removed soon, as after a snapshot was deleted.
func (s *Store) Review() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// idle returns the kept workspaces that nobody is using, the most recently used first. It needs the lock.
func (s *Store) idle() (idle []*Workspace) {
	for _, w := range s.kept {
		if _, busy := s.inUse[w]; !busy {
			idle = append(idle, w)
		}
	}
	slices.SortFunc(idle, func(a, b *Workspace) int { return b.used.Compare(a.used) })
	return idle
}

// allocated is what a saved workspace takes on the disk. It needs the lock.
func (w *Workspace) allocated() int64 {
	if !w.measured.Equal(w.used) {
		w.bytes, w.measured = 0, w.used
		for i := range w.record.Containers {
			var st unix.Stat_t
			if unix.Stat(w.path(i, volumeSuffix), &st) == nil {
				w.bytes += st.Blocks * 512
			}
		}
	}
	return w.bytes
}

// trimCache removes the saved workspaces that are past the bound or whose snapshot has gone, and unmounts the older of the rest.
func (s *Store) trimCache() {
	var remove, unmount []*Workspace
	s.mu.Lock()
	room, mounted := s.cacheBytes, 0
	for _, w := range s.idle() {
		switch {
		case !w.state.unsaved() && (w.allocated() > room || !s.snapshots.HasLocal(w.state.Saved.Name)):
			s.tryTake(w)
			remove = append(remove, w)
			continue
		case w.volumes == nil:
		case mounted < maxIdleMounted && time.Since(w.used) < idleMountedFor:
			mounted++
		default:
			s.tryTake(w)
			unmount = append(unmount, w)
		}
		if !w.state.unsaved() {
			room -= w.allocated()
		}
	}
	s.mu.Unlock()
	for _, w := range unmount {
		w.unmount()
		w.Release()
	}
	for _, w := range remove {
		s.evictOne(w)
	}
	s.collectLayers(func(l *layer) bool { return l.Snapshot != "" && s.snapshots.HasLocal(l.Snapshot) })
}

func (s *Store) evictOne(w *Workspace) {
	if err := w.Remove(); err != nil {
		s.log.Warn("cannot evict the files of a suspended actor", "actor", w.id, "error", err)
	}
}

// evict removes saved workspaces, the least recently used first, and unused layers, for as long as short says.
func (s *Store) evict(short func() bool) {
	s.mu.Lock()
	idle := s.idle()
	s.mu.Unlock()
	for _, w := range slices.Backward(idle) {
		if !short() {
			return
		}
		s.mu.Lock()
		taken := s.kept[w.id] == w && !w.state.unsaved() && s.tryTake(w)
		s.mu.Unlock()
		if taken {
			s.evictOne(w)
		}
	}
	if short() {
		s.collectLayers(func(*layer) bool { return false })
	}
}
