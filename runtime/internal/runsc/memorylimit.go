package runsc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Saving or loading a checkpoint takes gVisor several times the memory that its state does, and the kernel charges
// that, and the image's page cache, to the sandbox. So the limit is lifted for both, and is back before the workload goes on.

// liftMark exists while the limit may be above the spec's. It holds the size that gVisor's heap had before.
func (s *Sandbox) liftMark() string { return filepath.Join(s.dir, "lifted") }

func memoryLimitOf(spec specs.Spec) int64 {
	if r := spec.Linux.Resources; r != nil && r.Memory != nil && r.Memory.Limit != nil {
		return *r.Memory.Limit
	}
	return noLimit
}

// PauseToSave is Pause that also lifts the memory limit, for a Checkpoint. Resume and Recover put the limit back.
func (s *Sandbox) PauseToSave() error {
	if err := s.Pause(); err != nil || memoryLimitOf(s.root) == noLimit {
		return err
	}
	return s.liftMemoryLimit(noLimit)
}

func (s *Sandbox) liftMemoryLimit(limit int64) error {
	memory := s.cgroup().memory()
	err := os.WriteFile(s.liftMark(), strconv.AppendInt(nil, memory.heap(), 10), 0o600)
	if err == nil {
		err = memory.raise(limit)
	}
	if err != nil {
		return fmt.Errorf("lift the sandbox's memory limit: %w", err)
	}
	return nil
}

const (
	// gVisor takes under bootBytes before it loads a checkpoint, and under loadFactor times the size of its state to load
	// it. The metadata of small files takes 17 times.
	bootBytes  = 48 << 20
	loadFactor = 32
	// Under a limit of heldBackFrom or more, the tuned gVisor lets up to heldBackBytes of garbage gather before it first collects.
	heldBackFrom  = 256 << 20
	heldBackBytes = 32 << 20
)

// loadLimit returns the limit under which the checkpoint in image is sure to load, or 0 if the root's own is enough.
func loadLimit(root specs.Spec, image string) int64 {
	size := func(name string) int64 {
		if info, err := os.Stat(filepath.Join(image, name)); err == nil {
			return info.Size()
		}
		return 0 // The restore reports it.
	}
	limit, extra := memoryLimitOf(root), bootBytes+loadFactor*(size("checkpoint.img")+size("pages_meta.img"))
	if limit >= heldBackFrom {
		extra += heldBackBytes
	}
	if limit == noLimit || size("pages.img")+extra <= limit {
		return 0
	}
	return limit + extra
}

// NeedsCreate reports whether loading the checkpoint in image may take more memory than the root's limit. Start makes
// room for that only after Create, since gVisor tells the workload the limit that it booted under.
func NeedsCreate(root Container, image string) bool { return loadLimit(root.Spec, image) > 0 }

// finishLoad follows a restore under a lifted limit. gVisor cannot restore into a pause, so this comes at once.
func (s *Sandbox) finishLoad() error {
	if err := s.Pause(); err != nil {
		return err
	}
	if err := s.WaitRestored(); err != nil {
		return err
	}
	return s.Resume()
}

// A sandbox that no longer fits under its limit may keep what it holds, and gets the limit divided by spareShare to work in.
const spareShare = 16

// restoreMemoryLimit puts a paused sandbox's limit back, if it was lifted.
func (s *Sandbox) restoreMemoryLimit() error {
	heapBefore, lifted := readFigure(s.liftMark(), "")
	if !lifted {
		return nil
	}
	if err := s.awaitHeapRelease(heapBefore); err != nil {
		return err
	}
	memory, limit := s.cgroup().memory(), memoryLimitOf(s.root)
	// Page cache can be reclaimed only once it is on the disk.
	for deadline := time.Now().Add(s.Timeout()); memory.held() <= limit && time.Now().Before(deadline); time.Sleep(releasePoll) {
		if fits, err := memory.lower(limit); fits || err != nil {
			break
		}
	}
	return s.ReclaimMemory()
}

// ReclaimMemory puts a lifted memory limit back to the spec's, or as near to it as the sandbox fits. It never raises
// the limit. Call it now and then, apart from checkpoints, for a sandbox that did not fit when it was resumed.
func (s *Sandbox) ReclaimMemory() error {
	if _, err := os.Stat(s.liftMark()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	memory, limit := s.cgroup().memory(), memoryLimitOf(s.root)
	fits, err := memory.lower(limit)
	if fits && err == nil {
		return os.Remove(s.liftMark())
	}
	for allowed := max(limit, memory.held()); !fits && err == nil; {
		if allowed += limit / spareShare; allowed >= memory.limit() {
			break
		}
		fits, err = memory.lower(allowed)
	}
	if err != nil {
		return fmt.Errorf("put the sandbox's memory limit back: %w", err)
	}
	return nil
}

const (
	releasePoll = 20 * time.Millisecond
	// releaseStall is how long the heap may stand still before its garbage is collected again. Go keeps what was in
	// use at either of the last two collections, and a pool takes two more to empty.
	releaseStall = 200 * time.Millisecond
	// The wait ends after this many stalls in a row: many where the heap's growth keeps the sandbox past its limit, or else a few.
	fewStalls    = 5
	stallsAtMost = 50
)

// awaitHeapRelease waits until gVisor has given back enough of what its heap has grown by, so that the workload has at
// least three quarters of the room that it had. The rest follows by itself. gVisor has no call that gives memory back at
// once, and Go's runtime does so gradually after a collection.
func (s *Sandbox) awaitHeapRelease(heapBefore int64) error {
	memory, limit := s.cgroup().memory(), memoryLimitOf(s.root)
	var lastProgress time.Time
	for lowest, stalls := memory.heap(), 0; ; time.Sleep(releasePoll) {
		heap, room := memory.heap(), limit-memory.held()
		if 3*(heap-heapBefore) <= room || (room > 0 || heap-heapBefore < -room) && stalls >= fewStalls || stalls >= stallsAtMost {
			return nil
		}
		if heap < lowest-1<<20 {
			lowest, stalls, lastProgress = heap, 0, time.Now()
		} else if time.Since(lastProgress) >= releaseStall {
			if err := order(s, s.imageDeadline(), "Usage.Reduce", struct{}{}); err != nil {
				return err
			}
			stalls, lastProgress = stalls+1, time.Now()
		}
	}
}
