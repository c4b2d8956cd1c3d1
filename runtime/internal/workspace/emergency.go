package workspace

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/volume"
)

// What a volume has accepted may have no room on the host yet. So the store holds some room back, for when something else
// fills the disk: it hands that to the volumes, and takes back what they leave.

// emergencyShare is how much of the disk's reserve is held.
const emergencyShare = 4

// emergencyRoom is a file with no name, which ends with the process.
type emergencyRoom struct {
	mu   sync.Mutex
	file *os.File
}

func (s *Store) openEmergencyRoom() (err error) {
	if s.emergency.file, err = os.Create(s.stagingPath()); err != nil {
		return err
	}
	return os.Remove(s.emergency.file.Name())
}

// holdEmergencyRoom takes as much of it as the disk has. It needs its lock.
func (s *Store) holdEmergencyRoom() {
	info, err := s.emergency.file.Stat()
	if err != nil {
		return
	}
	free, reserve := s.disk()
	if more := min(reserve/emergencyShare-info.Size(), free); more > 0 {
		_ = unix.Fallocate(int(s.emergency.file.Fd()), 0, info.Size(), more) // The next check of the disk tries again.
	}
}

// diskFull reports whether the disk has less room than the store itself would have left.
func (s *Store) diskFull() bool {
	free, reserve := s.disk()
	return free < reserve/emergencyShare
}

// withEmergencyRoom calls write, with the room that is held back if the disk is full. Calls must not nest.
func (s *Store) withEmergencyRoom(write func() error) error {
	if !s.diskFull() {
		return write()
	}
	s.emergency.mu.Lock()
	defer s.emergency.mu.Unlock()
	defer s.holdEmergencyRoom()
	_ = s.emergency.file.Truncate(0) // The write reports a disk that is still full.
	return write()
}

// Flush comes before anything that makes the kernel write a workspace out, such as a checkpoint or an unmount. If the disk is
// full, it writes the workspace out first, into the room that is held back.
func (w *Workspace) Flush() {
	if !w.store.diskFull() {
		return
	}
	var volumes []*volume.Volume
	w.change(func() { volumes = w.volumes })
	if err := w.store.withEmergencyRoom(func() error { return syncAll(volumes) }); err != nil {
		w.store.log.Error("the disk is full, and an actor may have lost writes that it had not synced", "error", err)
	}
}

func syncAll(volumes []*volume.Volume) (err error) {
	for _, v := range volumes {
		err = errors.Join(err, v.Sync())
	}
	return err
}

// guardDisk flushes the workspaces in use when the disk has become full, and otherwise tops up the room that is held back.
// Their limits keep them from taking more meanwhile.
func (s *Store) guardDisk(wasFull bool) (full bool) {
	if full = s.diskFull(); !full {
		s.emergency.mu.Lock()
		defer s.emergency.mu.Unlock()
		s.holdEmergencyRoom()
	} else if !wasFull {
		s.mu.Lock()
		inUse := slices.Collect(maps.Keys(s.inUse))
		s.mu.Unlock()
		for _, w := range inUse {
			w.Flush()
		}
	}
	return full
}
