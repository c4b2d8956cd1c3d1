package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

// Workspace is the files of one actor's containers. One caller has it at a time, from Create, Take or Adopt until Release.
type Workspace struct {
	store *Store
	// fault is why it cannot be used.
	fault error

	// That caller changes these, under the store's lock. Others read them under that lock.
	dir string
	// id is the actor's once the workspace is kept.
	id     string
	record record
	state  state
	// unclaimed means that its state was lost.
	unclaimed bool
	// volumes are the containers', and nil while it is not mounted.
	volumes []*volume.Volume
	// released is closed at the next Release, and used is the time of the last.
	released chan struct{}
	used     time.Time
	// backedUp means that the bucket has the files of a workspace that no sandbox has run on since.
	backedUp bool
	// bytes is its size on the disk after the use that ended at measured.
	bytes    int64
	measured time.Time

	// recorded returns once the latest Keep is durable.
	recorded func() error
	// scanning is held while the volumes are read, and guards the rest.
	scanning sync.Mutex
	// uploaded are the trees of the latest backup, or of the snapshot that it started from.
	uploaded []snapshot.Tree
	// indexes is set during a ReadAhead.
	indexes func() []*tree.Node
}

// Adopt returns the workspace in a running sandbox's directory.
func (s *Store) Adopt(dir string) *Workspace {
	w := s.read(dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tryTake(w)
	return w
}

func (w *Workspace) change(change func()) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	change()
}

func (w *Workspace) path(container int, suffix string) string {
	return filepath.Join(w.dir, strconv.Itoa(container)+suffix)
}

const volumeSuffix, indexSuffix = ".ext4", ".index"

// Containers returns the containers as they last started.
func (w *Workspace) Containers() []snapshot.Container { return w.record.Containers }

// Claim is that of the latest Keep.
func (w *Workspace) Claim() Claim { return w.state.Claim }

// Holds reports whether the workspace has exactly the files of a snapshot, and can be mounted.
func (w *Workspace) Holds(snap *snapshot.Snapshot) bool {
	// Mounting may show that the machine stopped while it was in use.
	return w.state.Saved == savedAsOf(snap) && w.Mount() == nil && !w.state.unsaved()
}

// Mount opens the volumes, unless they are open.
func (w *Workspace) Mount() (err error) {
	if w.volumes != nil || w.fault != nil {
		return w.fault
	}
	var volumes []*volume.Volume
	for i, c := range w.record.Containers {
		for _, tree := range c.Workspace.Layers {
			_, missing := w.store.mountedLayer(tree)
			err = errors.Join(err, missing)
		}
		err = errors.Join(err, w.store.withEmergencyRoom(func() error {
			v, err := volume.Open(w.path(i, volumeSuffix), func() error { return w.distrust(i) })
			if err == nil {
				volumes = append(volumes, v)
			}
			return err
		}))
	}
	if w.change(func() { w.volumes = volumes }); err != nil {
		w.unmount()
	}
	return err
}

// distrust forgets what was known of a volume that may have lost writes.
func (w *Workspace) distrust(container int) error {
	err := os.RemoveAll(w.path(container, indexSuffix))
	if err == nil && !w.state.unsaved() {
		w.change(func() { w.state.Saved = savedAs{} })
		err = writeJSON(filepath.Join(w.dir, stateFile), w.state, true)
	}
	return errors.Join(err, syncFile(w.dir))
}

func (w *Workspace) unmount() {
	volumes := w.volumes
	w.change(func() { w.volumes = nil })
	for _, v := range volumes {
		_ = v.Close() // Closing a directory does not fail.
	}
}

// Keep makes the workspace an actor's. It is unsaved from then on, and outlasts its sandbox. containers are about to start on
// it. old is the actor's workspace so far, or nil. Unless it is w, Keep releases it, and removes it if it succeeds.
func (w *Workspace) Keep(claim Claim, containers []snapshot.Container, old *Workspace) error {
	s, id, built := w.store, claim.Position.Actor, w.dir
	claim.Position.Sequence = w.state.Position.Sequence
	next := record{formatVersion, w.record.Scope, slices.Clone(containers)}
	for i := range next.Containers {
		next.Containers[i].Workspace = w.record.Containers[i].Workspace
	}
	err := s.withEmergencyRoom(func() error {
		if err := removeEnding(built); err != nil {
			return err
		}
		if !reflect.DeepEqual(next, w.record) {
			if err := writeJSON(filepath.Join(built, recordFile), next, true); err != nil {
				return err
			}
		}
		return writeJSON(filepath.Join(built, stateFile), state{Claim: claim}, false)
	})
	if err == nil && old != w {
		err = s.replace(id, built, old)
	} else if old != w && old != nil {
		old.Release()
	}
	if err != nil {
		return fmt.Errorf("keep the actor's files: %w", err)
	}
	w.change(func() {
		w.id, w.dir, w.record, w.state, w.unclaimed = id, s.keptDir(id), next, state{Claim: claim}, false
		s.kept[id] = w
	})
	w.recorded = sync.OnceValue(func() error {
		if err := errors.Join(syncFile(filepath.Join(w.dir, stateFile)), syncFile(w.dir), syncFile(filepath.Dir(w.dir))); err != nil {
			return fmt.Errorf("record the actor's files: %w", err)
		}
		return nil
	})
	go w.recorded() //nolint:errcheck // Recorded reports it.
	return nil
}

// replace makes dir an actor's, in one step, and then removes and releases old unless that is nil.
func (s *Store) replace(id, dir string, old *Workspace) error {
	if old == nil {
		return os.Rename(dir, s.keptDir(id))
	}
	err := syncFile(dir)
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, s.keptDir(id), unix.RENAME_EXCHANGE)
	}
	if err != nil {
		old.Release()
		return err
	}
	old.change(func() { old.dir = dir })
	_ = old.Remove() // What is left goes with the sandbox's directory.
	return nil
}

// Recorded waits until the latest Keep is durable, which it becomes in the background.
func (w *Workspace) Recorded() error {
	if w.recorded == nil {
		return nil
	}
	return w.recorded()
}

// MarkSaved records that a snapshot has the files, after the last sandbox has ended.
func (w *Workspace) MarkSaved(snap *snapshot.Snapshot) {
	if w.id == "" || w.Recorded() != nil {
		return
	}
	saved := state{w.state.Claim, savedAsOf(snap)}
	// If this fails, the workspace is only kept for longer than it need be.
	if writeJSON(filepath.Join(w.dir, stateFile), saved, true) == nil {
		w.change(func() { w.state = saved })
	}
	w.store.dropBackupsSoon(snap.Manifest.Position)
}

// Release ends the caller's use. A workspace that is not kept is closed, and its directory is the caller's to remove.
func (w *Workspace) Release() {
	_ = w.Recorded() // The next user must not race with it.
	w.scanning.Lock()
	defer w.scanning.Unlock()
	sound := w.id != ""
	for i, v := range w.volumes {
		if w.id != "" && (v.ReadOnly() || v.Failed()) {
			sound = false
			if err := w.store.withEmergencyRoom(func() error { return w.distrust(i) }); err != nil {
				w.store.log.Error("an actor's files have lost writes, which cannot be recorded", "actor", w.id, "error", err)
			}
		}
	}
	if !sound {
		w.unmount()
	}
	w.change(func() {
		delete(w.store.inUse, w)
		close(w.released)
	})
}

// Stopped is Release for a workspace that a sandbox may have run on.
func (w *Workspace) Stopped() {
	w.change(func() { w.used, w.backedUp = time.Now(), false })
	w.Release()
	w.store.Review()
}

// Remove deletes a kept workspace, and releases it whether or not that succeeds.
func (w *Workspace) Remove() error {
	s, trash := w.store, w.store.stagingPath()
	defer s.Review()
	defer w.Release()
	_ = w.Recorded() // It must not write into the trash.
	// On a full disk the staging directory may have no room for an entry.
	if err := os.Rename(w.dir, trash); errors.Is(err, syscall.ENOSPC) || errors.Is(err, os.ErrNotExist) {
		trash = w.dir
	} else if err != nil {
		return fmt.Errorf("remove the actor's files: %w", err)
	}
	w.unmount()
	w.change(func() { delete(s.kept, w.id) })
	return os.RemoveAll(trash)
}

// Usage is how much of its limits a container has used.
type Usage struct {
	volume.Usage
	// Room is the most that it may hold now. That is less than its limit while the host's disk is nearly full.
	Room int64
	// Failed means that its volume has lost writes, and may be read-only until the next start.
	Failed bool
}

// Usage may be called from any goroutine until Release.
func (w *Workspace) Usage(container int) (Usage, error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.volumes == nil {
		return Usage{}, errNotMounted
	}
	v := w.volumes[container]
	used, err := v.Usage()
	return Usage{used, w.store.roomOf(w.record.Containers[container], used), v.Failed()}, err
}

var errNotMounted = errors.New("the actor's files are not mounted")
