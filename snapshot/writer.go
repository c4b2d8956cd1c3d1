package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot/internal/bucket"
	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// Writer makes one snapshot: fill ImageDir and Holder, call Seal, and then Publish or Discard. The snapshot is not visible
// before Publish.
type Writer struct {
	store *Store
	snap  Snapshot
	// diff is set if deltas are stored in place of the image. base is open from Seal on, if against is present and intact.
	diff    bool
	against format.ID
	base    *catalog.Base
	// backupOf is the actor, if the snapshot is a backup.
	backupOf string

	// pages is as much of pagesFile as WriteImage could hash.
	pages *format.Prefix
	// sealMemory calls writeMemory once, which sets files and deltas.
	sealMemory    func() error
	files, deltas []File

	published   bool
	digest      string
	stamps      []format.Stamp
	storedBytes int64
}

// Begin starts a snapshot, which refers to artifacts unless that is nil.
func (s *Store) Begin(name string, artifacts *Artifacts) (_ *Writer, err error) {
	defer wrap(&err, "begin snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, err
	}
	if format.IsBackup(name) {
		return nil, errors.New("names of this form are kept for backups")
	}
	return s.begin(name, artifacts)
}

func (s *Store) begin(name string, artifacts *Artifacts) (_ *Writer, err error) {
	if _, err := os.Stat(s.catalog.Path(name)); err == nil {
		return nil, ErrExists
	}
	s.images.Trim(0)
	w := &Writer{store: s, snap: Snapshot{Name: name, dir: s.staging.NewPath()}, pages: format.NewPrefix()}
	w.sealMemory = sync.OnceValue(w.writeMemory)
	if err = os.Mkdir(w.snap.dir, 0o700); err == nil {
		w.snap.image = filepath.Join(w.snap.dir, format.ImageDir)
		err = os.Mkdir(w.snap.image, 0o700)
	}
	if err == nil && artifacts != nil {
		_, err = s.artifacts.Retain(artifacts.owner, w.snap.dir)
	}
	if err != nil {
		return nil, errors.Join(err, w.Discard())
	}
	return w, nil
}

// Name is the name that the snapshot is published under.
func (w *Writer) Name() string { return w.snap.Name }

// Holder is the directory that keeps the packs of the snapshot's trees. Publish moves it.
func (w *Writer) Holder() string {
	if w.published {
		return w.store.catalog.Path(w.snap.Name)
	}
	return w.snap.dir
}

// ImageDir is the empty directory for runsc's checkpoint.
func (w *Writer) ImageDir() string { return w.snap.ImageDir() }

// pagesFile is the file of a checkpoint that has the workload's memory.
const pagesFile = "pages.img"

// WriteImage calls write with ImageDir, and hashes the pages meanwhile, which shortens Seal.
func (w *Writer) WriteImage(write func(dir string) error) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, written := context.WithCancel(context.Background())
	defer written()
	following.Go(func() { w.pages.Follow(ctx, filepath.Join(w.ImageDir(), pagesFile)) })
	return write(w.ImageDir())
}

// DiffAgainst has Seal store the snapshot as its compressed difference from a Snapshot.Base. If that is "", gone or
// damaged, it is only compressed. Without this call it is stored whole, and can be a base.
func (w *Writer) DiffAgainst(base string) { w.diff, w.against = true, format.ID(base) }

// StoredBytes is what the sealed snapshot adds to the store. That leaves out its base, its cached image, and the packs that
// another snapshot here has.
func (w *Writer) StoredBytes() int64 { return w.storedBytes }

// SealMemory is the part of Seal that encodes and syncs what is in ImageDir. A caller may run it early, while chunks are
// written into Holder. Only the first call does the work.
func (w *Writer) SealMemory() (err error) {
	defer wrap(&err, "write snapshot", w.snap.Name)
	return w.sealMemory()
}

func (w *Writer) writeMemory() error {
	entries, err := os.ReadDir(w.ImageDir())
	switch {
	case err != nil:
		return err
	case len(entries) == 0:
		// A snapshot with this directory passes for a base if its manifest is damaged.
		return os.Remove(w.ImageDir())
	case w.backupOf != "":
		return errors.New("a backup cannot have memory")
	}
	var group errgroup.Group
	if w.diff {
		if err := w.separateImage(); err != nil {
			return err
		}
		group.Go(func() error { return w.writeDeltas(entries) })
	} else {
		group.Go(func() error { return staging.SyncTree(w.ImageDir()) })
	}
	w.files = make([]File, len(entries))
	for i, entry := range entries {
		measure := format.Measure
		if entry.Name() == pagesFile {
			measure = w.pages.Measure
		}
		group.Go(func() (err error) {
			w.files[i], err = measure(filepath.Join(w.ImageDir(), entry.Name()))
			return err
		})
	}
	return group.Wait()
}

// Seal completes the manifest with the checksums of what was written, and makes it all durable. Holder must have the packs
// of the manifest's trees. If ImageDir is empty, the snapshot has no memory. The result can be restored from, as a test,
// until Publish.
func (w *Writer) Seal(m Manifest) (_ *Snapshot, err error) {
	defer wrap(&err, "write snapshot", w.snap.Name)
	if err := w.sealMemory(); err != nil {
		return nil, err
	}
	m.FormatVersion, m.Created, m.Architecture = FormatVersion, time.Now().UTC(), runtime.GOARCH
	m.Files, m.Deltas, m.Base = w.files, w.deltas, ""
	if w.base != nil {
		m.Base = string(w.base.ID)
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	if err := w.store.packs.Require(w.snap.dir, m.Packs()); err != nil {
		return nil, err
	}
	if w.digest, w.storedBytes, err = format.WriteManifest(w.snap.dir, &m); err != nil {
		return nil, err
	}
	var group errgroup.Group
	for _, name := range []string{format.ManifestFile, format.DigestFile, "."} {
		group.Go(func() error { return staging.Sync(filepath.Join(w.snap.dir, name)) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	_, stored := m.Stored()
	w.storedBytes += format.SizeOf(stored) + w.store.catalog.NewPackBytes(&m)
	if w.snap.Manifest, w.snap.base = &m, format.ID(m.Base); m.Whole() {
		w.snap.base = format.NewID(w.snap.Name, w.digest)
	}
	w.stamps, err = format.Stamps(w.ImageDir(), m.Files)
	return &w.snap, err
}

// separateImage moves the checkpoint out of the snapshot's directory. Publish makes it the cached image.
func (w *Writer) separateImage() error {
	moved := w.store.staging.NewPath()
	if err := os.Rename(w.snap.image, moved); err != nil {
		return err
	}
	w.snap.image = moved
	return nil
}

func (w *Writer) writeDeltas(entries []os.DirEntry) error {
	// This may be an actor's only snapshot, so it must not depend on a base that fails verification.
	if base, err := w.store.catalog.OpenBase(w.against); err == nil {
		if base.Verify() == nil {
			w.base = base
		} else {
			base.Close()
		}
	}
	dir := filepath.Join(w.snap.dir, format.DeltaDir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	w.deltas = make([]File, len(entries))
	var group errgroup.Group
	for i, entry := range entries {
		group.Go(func() (err error) {
			if w.deltas[i], err = format.EncodeDelta(dir, filepath.Join(w.ImageDir(), entry.Name()), w.baseDir()); err != nil {
				return err
			}
			return staging.Sync(filepath.Join(dir, w.deltas[i].Name))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return staging.Sync(dir)
}

// baseDir is nil if the snapshot has no base.
func (w *Writer) baseDir() *os.Root {
	if w.base == nil {
		return nil
	}
	return w.base.Dir
}

// Publish gives the sealed snapshot its name, durably, and in the bucket first if there is one.
func (w *Writer) Publish(ctx context.Context) (err error) {
	defer wrap(&err, "publish snapshot", w.snap.Name)
	s, m := w.store, w.snap.Manifest
	if s.bucket != nil {
		if err := w.upload(ctx); err != nil {
			return err
		}
		// A failure to trim is no reason to fail a snapshot that is safely stored.
		defer func() { _ = s.catalog.TrimCopies(s.copyLimit) }()
	}
	var verified []format.Stamp
	if m.Whole() {
		verified = w.stamps
	}
	e := catalog.NewEntry(w.snap.Name, w.digest, w.snap.dir, m, verified)
	if err := s.catalog.Add(e, w.snap.dir); err != nil {
		return err
	}
	if err := staging.Sync(s.dir); err != nil {
		return errors.Join(err, s.catalog.Delete(e.Name))
	}
	w.published = true
	if len(m.Deltas) > 0 {
		_ = s.catalog.CacheImage(e, w.snap.image, w.stamps) // If this fails, the first load rebuilds the image.
		s.images.Trim(0)
	}
	_ = w.Discard() // Open removes what this leaves.
	return nil
}

func (w *Writer) upload(ctx context.Context) (err error) {
	local := bucket.Local{Name: w.snap.Name, Manifest: w.snap.Manifest, Base: w.snap.base, BaseDir: w.baseDir()}
	local.VerifyPack = func(pack Pack) error { return w.store.packs.Verify(w.snap.dir, pack) }
	if local.ArtifactsDir, err = w.store.artifacts.Of(w.snap.dir); err != nil {
		return err
	}
	if local.Dir, err = os.OpenRoot(w.snap.dir); err != nil {
		return err
	}
	defer local.Dir.Close()
	if local.Manifest.Whole() {
		local.BaseDir = local.Dir
	}
	if w.backupOf != "" {
		return w.store.bucket.UploadBackup(ctx, w.backupOf, local, func() error { return w.uploadAndCommit(ctx, local) })
	}
	return w.uploadAndCommit(ctx, local)
}

func (w *Writer) uploadAndCommit(ctx context.Context, local bucket.Local) error {
	if err := w.store.bucket.Upload(ctx, local); err != nil {
		return err
	}
	// The marker is written before the commit, so that a full disk fails while the snapshot is still unpublished.
	if err := catalog.MarkCopy(w.snap.dir); err != nil {
		return err
	}
	return w.store.bucket.Commit(ctx, local)
}

// Discard removes what has been written. After Publish it does nothing.
func (w *Writer) Discard() error {
	if w.base != nil {
		w.base.Close()
		w.base = nil
	}
	return errors.Join(os.RemoveAll(w.snap.image), w.store.catalog.RemoveDir(w.snap.dir))
}
