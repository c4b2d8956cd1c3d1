package snapshot

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// Artifacts is a directory of fetched artifacts. The sandbox that fetched them refers to it, and so does every snapshot
// and sandbox that descends from that one. It is removed with the last reference.
//
// Each reference belongs to an owner, which is a directory on the store's file system.
type Artifacts struct {
	Dir   string
	owner string
}

// NewArtifacts makes an empty set that owner refers to.
func (s *Store) NewArtifacts(owner string) (*Artifacts, error) {
	dir, err := s.artifacts.Create(owner)
	return artifactsIn(dir, owner), err
}

// RetainArtifacts has owner refer to a snapshot's artifacts. It returns nil if the snapshot has none.
func (s *Store) RetainArtifacts(snap *Snapshot, owner string) (*Artifacts, error) {
	dir, err := s.artifacts.Retain(snap.dir, owner)
	return artifactsIn(dir, owner), err
}

// ArtifactsOf returns the set that owner already refers to, or nil.
func (s *Store) ArtifactsOf(owner string) (*Artifacts, error) {
	dir, err := s.artifacts.Of(owner)
	return artifactsIn(dir, owner), err
}

// ReleaseArtifacts removes owner's reference, if it has one.
func (s *Store) ReleaseArtifacts(owner string) error { return s.artifacts.Release(owner) }

func artifactsIn(dir, owner string) *Artifacts {
	if dir == "" {
		return nil
	}
	return &Artifacts{Dir: dir, owner: owner}
}

// Sync makes the set durable, once it is filled.
func (a *Artifacts) Sync() error {
	if err := errors.Join(staging.SyncTree(a.Dir), staging.Sync(filepath.Dir(a.Dir))); err != nil {
		return fmt.Errorf("store artifacts: %w", err)
	}
	return nil
}
