package workspace

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sluice-dev/sluice/snapshot"
)

// Query asks for an actor's newest files.
type Query struct {
	Actor string
	// Generation is the lowest that counts.
	Generation uint64
	// Epoch is that of the placement which asks.
	Epoch uint64
	// Last is the actor's last snapshot, or empty.
	Last string
	// Elsewhere means that it may have run on another machine since.
	Elsewhere bool
}

// Found is what an actor has besides its last snapshot.
type Found struct {
	// Kept is its workspace here, or nil. The caller releases it.
	Kept *Workspace
	// At most one of these is set: Kept has files that are newer than the last snapshot, or a backup has.
	Unsaved bool
	Backup  *snapshot.Backup
	// Generation is the query's, or that of those files if it is higher.
	Generation uint64
}

// bucketPatience is how long a bucket may delay an actor whose workspace is here, and which has had no other placement since.
const bucketPatience = 3 * time.Second

// Find takes an actor's workspace, and says where its newest files are.
func (s *Store) Find(ctx context.Context, q Query) (found Found, err error) {
	if found.Kept, err = s.Take(ctx, q.Actor); err != nil {
		return Found{}, err
	}
	w := found.Kept
	found.Generation = q.Generation
	here := snapshot.Position{Generation: q.Generation, Epoch: math.MaxUint64, Sequence: math.MaxInt64}
	if w != nil && !w.unclaimed {
		here.Generation, here.Epoch = w.state.Position.Generation, w.state.Position.Epoch
	}
	found.Unsaved = w != nil && w.state.unsaved() && here.Generation >= q.Generation
	if !found.Unsaved && (!q.Elsewhere || !s.snapshots.Shared()) {
		return found, nil
	}
	stayed := found.Unsaved && (w.unclaimed || q.Epoch <= here.Epoch+1)
	if stayed {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, bucketPatience)
		defer cancel()
	}
	newest, backup, err := s.newestStored(ctx, q)
	switch {
	case found.Unsaved && here.Compare(newest) >= 0 && (stayed || err == nil):
		found.Generation = here.Generation
	case err != nil:
		if w != nil {
			w.Release()
		}
		return Found{}, err
	default:
		if found.Unsaved, found.Backup = false, backup; backup != nil {
			found.Generation = newest.Generation
		}
	}
	return found, nil
}

// newestStored returns the position of the last snapshot, or of the backup that is newer. With an error it returns the
// newest that it knows.
func (s *Store) newestStored(ctx context.Context, q Query) (newest snapshot.Position, backup *snapshot.Backup, err error) {
	newest.Generation = q.Generation
	if q.Last != "" {
		last, err := s.snapshots.Describe(ctx, q.Last)
		if err != nil && !snapshot.Unusable(err) {
			return newest, nil, err
		}
		if err == nil && last.Position.Actor == q.Actor && last.Position.Compare(newest) > 0 {
			newest = last.Position
		}
	}
	if !q.Elsewhere {
		return newest, nil, nil
	}
	backups, err := s.snapshots.Backups(ctx, q.Actor)
	for _, b := range backups {
		if b.Manifest != nil && b.Manifest.Position.Compare(newest) > 0 {
			newest, backup = b.Manifest.Position, &b
		}
	}
	return newest, backup, err
}

// Describe returns the owner, the containers, the position and the time of an actor's unsaved files, or snapshot.ErrNotFound.
func (s *Store) Describe(ctx context.Context, id string) (m *snapshot.Manifest, fault error) {
	s.mu.Lock()
	if w := s.kept[id]; w != nil && w.state.unsaved() {
		m, fault = &snapshot.Manifest{Owner: w.state.Owner, Containers: w.record.Containers, Position: w.state.Position, Created: w.used}, w.fault
		m.Position.Sequence = math.MaxInt64
	}
	s.mu.Unlock()
	if fault != nil {
		return nil, fmt.Errorf("%w: %w", snapshot.ErrDamaged, fault)
	}
	newest, backup, err := s.newestStored(ctx, Query{Actor: id, Elsewhere: true})
	switch {
	case backup != nil && (m == nil || newest.Compare(m.Position) > 0):
		m = backup.Manifest
	case err == nil && m == nil:
		err = snapshot.ErrNotFound
	}
	return m, err
}
