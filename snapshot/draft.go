package snapshot

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot/internal/delta"
)

// Draft is a snapshot that is being made: fill ImageDir, Seal, then Publish or Discard. Nobody else sees it before that.
type Draft struct {
	store *Store
	snap  Snapshot
	// diff says that deltas are stored in place of the image. base is open from Seal on, if against can serve.
	diff    bool
	against baseID
	base    *base

	digest      string
	stamps      []stamp
	storedBytes int64
}

// Begin starts a snapshot. It keeps the artifacts, which may be nil, for as long as it exists.
func (s *Store) Begin(name string, artifacts *Artifacts) (_ *Draft, err error) {
	defer wrap(&err, "begin snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, err
	}
	if _, err := os.Stat(s.path(name)); err == nil {
		return nil, ErrExists
	}
	s.trimImages(0)
	d := &Draft{store: s, snap: Snapshot{Name: name, dir: s.stagingPath()}}
	if err = os.Mkdir(d.snap.dir, 0o700); err == nil {
		d.snap.image = filepath.Join(d.snap.dir, imageDir)
		err = os.Mkdir(d.snap.image, 0o700)
	}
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

// DiffAgainst has Seal store the snapshot as its compressed difference from a Snapshot.Base. If that is "", gone or
// damaged, it is only compressed. Without this call it is stored whole, and can serve as a base.
func (d *Draft) DiffAgainst(base string) { d.diff, d.against = true, baseID(base) }

// StoredBytes is what the sealed snapshot takes in the store, without its base and its cached image.
func (d *Draft) StoredBytes() int64 { return d.storedBytes }

// Seal completes the manifest with the checksums of what was written, and makes it all durable. The result can be
// restored from, as a test, until Publish.
func (d *Draft) Seal(m Manifest) (_ *Snapshot, err error) {
	defer wrap(&err, "write snapshot", d.snap.Name)
	entries, err := os.ReadDir(d.ImageDir())
	if err != nil {
		return nil, err
	}
	m.FormatVersion, m.Created, m.Architecture = FormatVersion, time.Now().UTC(), runtime.GOARCH
	m.Files, m.Deltas, m.Base = make([]File, len(entries)), nil, ""
	var group errgroup.Group
	if d.diff && len(entries) > 0 {
		if err := d.separateImage(); err != nil {
			return nil, err
		}
		group.Go(func() error { return d.writeDeltas(&m, entries) })
	} else {
		group.Go(func() error { return syncTree(d.ImageDir()) })
	}
	for i, entry := range entries {
		group.Go(func() (err error) {
			m.Files[i], err = measurePath(filepath.Join(d.ImageDir(), entry.Name()))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := m.validate(); err != nil {
		return nil, err
	}
	if d.digest, d.storedBytes, err = writeManifest(d.snap.dir, &m); err != nil {
		return nil, err
	}
	for _, name := range []string{manifestFile, digestFile, "."} {
		group.Go(func() error { return syncPath(filepath.Join(d.snap.dir, name)) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	_, stored := m.stored()
	d.storedBytes += sizeOf(stored)
	if d.snap.Manifest, d.snap.base = &m, baseID(m.Base); m.whole() {
		d.snap.base = newBaseID(d.snap.Name, d.digest)
	}
	d.stamps, err = stampsOf(os.Stat, d.ImageDir(), m.Files)
	return &d.snap, err
}

// separateImage moves the checkpoint out of the snapshot. It is to become the cached image.
func (d *Draft) separateImage() error {
	apart := d.store.stagingPath()
	if err := os.Rename(d.snap.image, apart); err != nil {
		return err
	}
	d.snap.image = apart
	return nil
}

func (d *Draft) writeDeltas(m *Manifest, entries []os.DirEntry) error {
	// An actor's only copy must not rest on a base that cannot be shown to be right.
	if b, err := d.store.openBase(d.against); err == nil {
		if _, err := b.verify(); err == nil {
			d.base, m.Base = b, string(b.id)
		} else {
			b.close()
		}
	}
	dir := filepath.Join(d.snap.dir, deltaDir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	m.Deltas = make([]File, len(entries))
	var group errgroup.Group
	for i, entry := range entries {
		group.Go(func() (err error) {
			m.Deltas[i], err = encodeFile(filepath.Join(dir, entry.Name()+deltaSuffix), filepath.Join(d.ImageDir(), entry.Name()), d.base)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return syncPath(dir)
}

func encodeFile(path, source string, b *base) (File, error) {
	target, err := os.Open(source)
	if err != nil {
		return File{}, err
	}
	defer target.Close()
	info, err := target.Stat()
	if err != nil {
		return File{}, err
	}
	pages, done, err := b.pages(info.Name())
	if err != nil {
		return File{}, err
	}
	defer done()
	encoded, err := writeFile(path, func(to *bufio.Writer) error { return delta.Encode(to, target, info.Size(), pages) })
	if err != nil {
		return File{}, err
	}
	return encoded, syncPath(path)
}

// Publish gives the sealed snapshot its name, durably, and in the bucket first if there is one.
func (d *Draft) Publish(ctx context.Context) (err error) {
	defer wrap(&err, "publish snapshot", d.snap.Name)
	s, m := d.store, d.snap.Manifest
	if s.bucket != nil {
		if err := s.upload(ctx, d); err != nil {
			return err
		}
		// A cache that could not be trimmed is no reason to fail a snapshot that is safe.
		defer func() { _ = s.trimCopies() }()
	}
	e := newEntry(d.snap.Name, d.snap.dir, d.digest, m, manifestStamps(d.snap.dir))
	if m.whole() {
		e.checked = d.stamps
	}
	if err := s.install(e, d.snap.dir); err != nil {
		return err
	}
	if err := syncPath(s.dir); err != nil {
		return errors.Join(err, s.deleteLocal(e.name, anyEntry))
	}
	if !m.whole() {
		// Nor is an image that could not be cached.
		_ = s.cacheImage(e, d.snap.image, d.stamps)
		s.trimImages(0)
	}
	_ = d.Discard() // Open removes what it leaves.
	return nil
}

// Discard removes the draft. After Publish it does nothing.
func (d *Draft) Discard() error {
	d.base.close()
	d.base = nil
	return errors.Join(os.RemoveAll(d.snap.image), d.store.discard(d.snap.dir))
}
