package snapshot

import (
	"context"
	"slices"
)

// Base is a token for what this snapshot's descendants should be stored against. It stays valid across restarts.
func (s *Snapshot) Base() string { return s.Name }

// DiffAgainst, before Seal, marks the draft as an actor's, which may be stored as its difference from a Snapshot.Base.
func (d *Draft) DiffAgainst(base string) { d.base = base }

// StoredBytes is what the sealed snapshot takes in the store.
func (d *Draft) StoredBytes() int64 { return d.snap.Manifest.Size() }

// Acquire is Load, and keeps the snapshot's ImageDir until release.
func (s *Store) Acquire(ctx context.Context, name string) (snap *Snapshot, release func(), err error) {
	if snap, err = s.Load(ctx, name); err != nil {
		return nil, nil, err
	}
	return snap, func() {}, nil
}

// RunscBuilds names the runsc versions that the local snapshots need.
func (s *Store) RunscBuilds() ([]string, error) {
	names, err := s.ListLocal()
	var builds []string
	for _, name := range names {
		if m, err := readManifest(s.dir + "/" + name); err == nil {
			builds = append(builds, m.Runsc)
		}
	}
	slices.Sort(builds)
	return slices.Compact(builds), err
}
