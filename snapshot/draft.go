package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// Draft is a snapshot that is being made: fill ImageDir, Seal, then Publish. Nobody else sees it before that.
type Draft struct {
	store  *Store
	snap   Snapshot
	stamps []stamp
	base   string
}

func (s *Store) stagingPath() string { return filepath.Join(s.dir, stagingDir, rand.Text()) }

// Begin starts a snapshot. It keeps the artifacts, which may be nil, for as long as it exists.
func (s *Store) Begin(name string, artifacts *Artifacts) (_ *Draft, err error) {
	defer wrap(&err, "begin snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(s.dir, name)); err == nil {
		return nil, ErrExists
	}
	d := &Draft{store: s, snap: Snapshot{Name: name, dir: s.stagingPath()}}
	err = os.MkdirAll(d.ImageDir(), 0o700)
	if err == nil && artifacts != nil {
		_, err = s.holdArtifacts(artifacts.holder, d.snap.dir)
	}
	if err != nil {
		return nil, errors.Join(err, d.Discard())
	}
	return d, nil
}

// ImageDir is the empty directory for runsc's checkpoint.
func (d *Draft) ImageDir() string { return d.snap.ImageDir() }

// Seal completes the manifest with the checksums of what was written, and makes it all durable. The result can be
// restored from, as a test, until Publish.
func (d *Draft) Seal(m Manifest) (_ *Snapshot, err error) {
	defer wrap(&err, "write snapshot", d.snap.Name)
	entries, err := os.ReadDir(d.ImageDir())
	if err != nil {
		return nil, err
	}
	m.FormatVersion, m.Created, m.Architecture = FormatVersion, time.Now().UTC(), runtime.GOARCH
	m.Files = make([]File, len(entries))
	var group errgroup.Group
	group.Go(func() error { return syncTree(d.ImageDir()) })
	for i, entry := range entries {
		group.Go(func() (err error) {
			m.Files[i], err = measure(d.ImageDir(), entry.Name())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := writeManifest(d.snap.dir, &m); err != nil {
		return nil, err
	}
	if err := syncTree(d.snap.dir); err != nil {
		return nil, err
	}
	d.snap.Manifest = &m
	d.stamps, err = stampsOf(&d.snap)
	return &d.snap, err
}

// Publish gives the sealed snapshot its name, durably, and in the bucket first if there is one.
func (d *Draft) Publish(ctx context.Context) (err error) {
	defer wrap(&err, "publish snapshot", d.snap.Name)
	s := d.store
	if s.bucket != nil {
		if err := s.upload(ctx, &d.snap); err != nil {
			return err
		}
		// A cache that could not be trimmed is no reason to fail a snapshot that is safe.
		defer func() { _ = s.trimCache() }()
	}
	published := filepath.Join(s.dir, d.snap.Name)
	if err := os.Rename(d.snap.dir, published); err != nil {
		if errors.Is(err, os.ErrExist) {
			return ErrExists
		}
		return err
	}
	if err := syncPath(s.dir); err != nil {
		return errors.Join(err, os.Rename(published, d.snap.dir))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.verified[d.snap.Name] = d.stamps
	return nil
}

// Discard removes the draft. After Publish it does nothing.
func (d *Draft) Discard() error { return d.store.discard(d.snap.dir) }
