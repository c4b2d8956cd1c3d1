package runsc

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ExportOverlay writes what a container has in gVisor's own overlay, as a tar archive.
func (s *Sandbox) ExportOverlay(container int, to *os.File) error {
	return order(s, s.imageDeadline(), "Fs.TarRootfsUpperLayer", struct{ ContainerID string }{s.containerID(container)}, to)
}

// RemovedBytes is the size, holes included, of the host's files that the workload has removed and still has open. A
// checkpoint reads all of them into gVisor's memory.
func (s *Sandbox) RemovedBytes() (total uint64) {
	descriptors := "/proc/" + strconv.Itoa(s.sentry.pid) + "/fd/"
	entries, _ := os.ReadDir(descriptors) // A sandbox that has ended fails its checkpoint anyway.
	seen := map[[2]uint64]bool{}
	for _, entry := range entries {
		var st unix.Stat_t
		var fs unix.Statfs_t
		path := descriptors + entry.Name()
		// A path that is too long to read may be a removed file's too.
		if target, err := os.Readlink(path); err == nil && !strings.HasSuffix(target, " (deleted)") {
			continue
		}
		if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && !seen[[2]uint64{st.Dev, st.Ino}] &&
			unix.Statfs(path, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC {
			seen[[2]uint64{st.Dev, st.Ino}], total = true, total+uint64(st.Size)
		}
	}
	return total
}

// OpenMemoryFile opens a file from memfd_create that the sandbox was given.
func (s *Sandbox) OpenMemoryFile(name string) (*os.File, error) {
	descriptors := "/proc/" + strconv.Itoa(s.sentry.pid) + "/fd/"
	entries, _ := os.ReadDir(descriptors) // A sandbox that has ended has no files.
	for _, entry := range entries {
		if target, _ := os.Readlink(descriptors + entry.Name()); target != "/memfd:"+name+" (deleted)" {
			continue
		}
		file, err := os.OpenFile(descriptors+entry.Name(), os.O_RDWR, 0)
		// The number of a process that has ended may be another sandbox's by now.
		if err == nil && s.sentry.signal(0) != nil {
			return nil, errors.Join(errStopped, file.Close())
		}
		return file, err
	}
	return nil, os.ErrNotExist
}
