// Package workspace owns the files of actors on this machine. A container sees its image, the layers that it shares with
// other actors, and over those its own volume, which outlasts the sandbox.
//
//	actors/ID/   a workspace that is kept for an actor; any other is in its sandbox's directory
//	layers/ID/   a shared layer
//	staging/     what is being made or removed
//
// A workspace is unsaved from the moment that a sandbox may write to it until a snapshot has its files. Only then is it a
// cache, which may be evicted.
package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

const (
	actorsDir  = "actors"
	layersDir  = "layers"
	stagingDir = "staging"
)

// Store is a directory of workspaces on the file system of its snapshot store. One process uses it at a time.
type Store struct {
	dir       string
	snapshots *snapshot.Store
	log       *slog.Logger
	templates volume.Templates
	emergency emergencyRoom
	// freePercent is how much of the disk is left to others.
	freePercent int64

	// life ends the background work, which background counts. wake asks for a round of it.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	wake       chan struct{}

	// mu guards the rest, and the fields of workspaces and layers that say so.
	mu   sync.Mutex
	kept map[string]*Workspace
	// inUse are the workspaces that a caller has, kept or not.
	inUse   map[*Workspace]struct{}
	layers  map[string]*layer
	uploads map[string]*uploads
	// cacheBytes bounds the saved workspaces.
	cacheBytes int64
	// unwritten is how much the volumes in use held, when last asked, that had no room on the host's disk yet.
	unwritten int64
}

// Open reads the store in dir. Nothing is removed until Start.
func Open(dir string, snapshots *snapshot.Store, log *slog.Logger) (*Store, error) {
	s := &Store{
		dir: dir, snapshots: snapshots, log: log, wake: make(chan struct{}, 1), cacheBytes: DefaultCacheBytes,
		kept: map[string]*Workspace{}, inUse: map[*Workspace]struct{}{}, layers: map[string]*layer{}, uploads: map[string]*uploads{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	err := volume.Check()
	for _, sub := range []string{actorsDir, layersDir, stagingDir} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, sub), 0o700))
	}
	if err == nil {
		err = errors.Join(s.emptyStaging(), s.readLayers(), s.readKept())
	}
	if err == nil {
		// A daemon must start on a disk that has no room even for this.
		if failed := s.openEmergencyRoom(); failed != nil {
			log.Warn("no room is held back for a full disk", "error", failed)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the workspaces: %w", err)
	}
	return s, nil
}

func (s *Store) emptyStaging() error {
	left, err := os.ReadDir(filepath.Join(s.dir, stagingDir))
	for _, entry := range left {
		err = errors.Join(err, s.removeStaged(filepath.Join(s.dir, stagingDir, entry.Name())))
	}
	return err
}

func (s *Store) readKept() error {
	ids, err := os.ReadDir(filepath.Join(s.dir, actorsDir))
	for _, id := range ids {
		w := s.read(s.keptDir(id.Name()))
		w.id, w.state.Position.Actor = id.Name(), id.Name()
		s.kept[w.id] = w
	}
	return err
}

func (s *Store) keptDir(id string) string { return filepath.Join(s.dir, actorsDir, id) }

func (s *Store) stagingPath() string { return filepath.Join(s.dir, stagingDir, rand.Text()) }

// newHolder makes a directory in the staging area, and returns what removes it if it is still there.
func (s *Store) newHolder() (dir string, remove func(), err error) {
	dir = s.stagingPath()
	return dir, func() { _ = s.removeStaged(dir) }, os.Mkdir(dir, 0o700) // The next Open removes what is left.
}

func (s *Store) removeStaged(dir string) error {
	return errors.Join(s.snapshots.ReleasePacks(dir), os.RemoveAll(dir))
}

// Start begins the background work, once the running sandboxes have taken their workspaces.
func (s *Store) Start() {
	s.background.Go(s.tend)
	s.background.Go(s.trimVolumes)
	s.background.Go(s.backUpStopped)
	s.Review()
}

// Close ends the background work, and unmounts what no sandbox uses.
func (s *Store) Close() {
	s.end()
	s.background.Wait()
	for _, w := range s.takeIdle(func(w *Workspace) bool { return w.volumes != nil }) {
		w.unmount()
		w.Release()
	}
	s.unmountLayers()
	s.emergency.file.Close()
}

// Take returns the workspace that is kept for an actor, or nil, once nobody else is using it. The caller releases it.
func (s *Store) Take(ctx context.Context, id string) (*Workspace, error) {
	for {
		s.mu.Lock()
		w := s.kept[id]
		if w == nil || s.tryTake(w) {
			s.mu.Unlock()
			return w, nil
		}
		released := w.released
		s.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the actor's files, which are in use: %w", context.Cause(ctx))
		}
	}
}

// tryTake needs the lock.
func (s *Store) tryTake(w *Workspace) bool {
	if _, taken := s.inUse[w]; taken {
		return false
	}
	s.inUse[w], w.released = struct{}{}, make(chan struct{})
	return true
}

// takeIdle takes the kept workspaces that nobody is using and that pick, which is called under the lock, chooses.
func (s *Store) takeIdle(pick func(*Workspace) bool) (taken []*Workspace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.kept {
		if _, busy := s.inUse[w]; !busy && pick(w) && s.tryTake(w) {
			taken = append(taken, w)
		}
	}
	return taken
}

// Purge deletes an actor's workspace, if it has one.
func (s *Store) Purge(ctx context.Context, id string) error {
	w, err := s.Take(ctx, id)
	if w == nil {
		return err
	}
	return w.Remove()
}

// Unsaved lists the actors that have files here or in the bucket which may be in no snapshot, some more than once.
func (s *Store) Unsaved(ctx context.Context) ([]string, error) {
	ids, err := s.snapshots.BackedUp(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, w := range s.kept {
		if w.state.unsaved() {
			ids = append(ids, id)
		}
	}
	return ids, err
}
