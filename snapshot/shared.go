package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/filecopy"
)

// A bucket holds snapshots/NAME/, laid out as on disk, and artifacts/ID/ with the set as a tar archive, its digest, and
// an empty object under holders/ for each snapshot that keeps it. A digest is written last and removed first, so what
// has one is whole.
const (
	sharedSnapshots = "snapshots"
	sharedArtifacts = "artifacts"
	archiveFile     = "set.tar"
	archiveDigest   = "set.sha256"
	holdersDir      = "holders"

	// copyMark is in a local snapshot that the bucket has too. Its modification time is the snapshot's last use.
	copyMark = "shared"
	// recentUse keeps a copy that a restore may be about to open.
	recentUse = 10 * time.Minute
)

// Share makes the bucket the place where snapshots are kept, before the store is first used. The directory then holds
// copies, of which the least recently used go once they take more than cacheBytes.
func (s *Store) Share(bucket *Bucket, cacheBytes int64) { s.bucket, s.cacheBytes = bucket, cacheBytes }

func (s *Store) upload(ctx context.Context, snap *Snapshot) error {
	remote := path.Join(sharedSnapshots, snap.Name)
	switch _, err := s.bucket.getText(ctx, path.Join(remote, digestFile)); {
	case err == nil:
		return ErrExists
	case !errors.Is(err, ErrNotFound):
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.uploadArtifacts(groupCtx, snap) })
	for _, name := range append(imageFiles(snap.Manifest), manifestFile) {
		group.Go(func() error {
			return s.bucket.putFile(groupCtx, path.Join(remote, name), filepath.Join(snap.dir, name))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(snap.dir, copyMark), nil, 0o600); err != nil {
		return err
	}
	return s.bucket.putFile(ctx, path.Join(remote, digestFile), filepath.Join(snap.dir, digestFile))
}

func imageFiles(m *Manifest) (names []string) {
	for _, file := range m.Files {
		names = append(names, path.Join(imageDir, path.Base(file.Name)))
	}
	return names
}

func (s *Store) uploadArtifacts(ctx context.Context, snap *Snapshot) error {
	dir, err := s.heldBy(snap.dir)
	if dir == "" {
		return err
	}
	remote := path.Join(sharedArtifacts, filepath.Base(dir))
	if err := s.bucket.putText(ctx, path.Join(sharedSnapshots, snap.Name, holdFile), filepath.Base(dir)); err != nil {
		return err
	}
	if err := s.bucket.putText(ctx, path.Join(remote, holdersDir, snap.Name), ""); err != nil {
		return err
	}
	if _, err := s.bucket.getText(ctx, path.Join(remote, archiveDigest)); !errors.Is(err, ErrNotFound) {
		return err
	}

	archive, err := os.Create(s.stagingPath())
	if err != nil {
		return err
	}
	defer os.Remove(archive.Name())
	if err := errors.Join(filecopy.Pack(archive, dir), archive.Close()); err != nil {
		return err
	}
	measured, err := measure(filepath.Split(archive.Name()))
	if err == nil {
		err = s.bucket.putFile(ctx, path.Join(remote, archiveFile), archive.Name())
	}
	if err != nil {
		return err
	}
	return s.bucket.putText(ctx, path.Join(remote, archiveDigest), measured.SHA256)
}

// download makes a local copy. Callers that want one snapshot share the work, and any may give up on it alone.
func (s *Store) download(ctx context.Context, name string) error {
	result := s.downloads.DoChan(name, func() (_ any, err error) {
		if _, err := os.Stat(filepath.Join(s.dir, name)); err == nil {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Hour)
		defer cancel()
		snap := &Snapshot{Name: name, dir: s.stagingPath()}
		if err = s.fetch(ctx, snap); err == nil {
			err = os.Rename(snap.dir, filepath.Join(s.dir, name))
		}
		return nil, errors.Join(err, s.discard(snap.dir), s.trimCache())
	})
	select {
	case outcome := <-result:
		return outcome.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Store) fetch(ctx context.Context, snap *Snapshot) (err error) {
	get := func(ctx context.Context, name string) error {
		return s.bucket.getFile(ctx, path.Join(sharedSnapshots, snap.Name, name), filepath.Join(snap.dir, name))
	}
	if err := os.MkdirAll(snap.ImageDir(), 0o700); err != nil {
		return err
	}
	for _, name := range []string{digestFile, manifestFile} {
		if err := get(ctx, name); err != nil {
			return err
		}
	}
	if snap.Manifest, err = readManifest(snap.dir); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.fetchArtifacts(ctx, snap) })
	for _, name := range imageFiles(snap.Manifest) {
		group.Go(func() error { return get(ctx, name) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(snap.dir, copyMark), nil, 0o600)
}

// sharedSetOf returns the id of the artifacts that a snapshot in the bucket keeps, or "" for none.
func (s *Store) sharedSetOf(ctx context.Context, name string) (string, error) {
	id, err := s.bucket.getText(ctx, path.Join(sharedSnapshots, name, holdFile))
	if errors.Is(err, ErrNotFound) {
		return "", nil
	}
	if err == nil {
		err = ValidateName(id)
	}
	if err != nil {
		return "", err
	}
	return id, nil
}

func (s *Store) fetchArtifacts(ctx context.Context, snap *Snapshot) error {
	id, err := s.sharedSetOf(ctx, snap.Name)
	if id == "" {
		return err
	}
	dir := filepath.Join(s.dir, artifactsDir, id)
	if held, err := s.holdArtifacts(dir, snap.dir); held != nil || err != nil {
		return err
	}

	work := s.stagingPath()
	defer os.RemoveAll(work)
	if err := s.unpackSet(ctx, id, work); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Another snapshot's download may have brought the same set meanwhile.
	if err := os.Rename(filepath.Join(work, id), dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return os.Link(filepath.Join(dir, holdFile), filepath.Join(snap.dir, holdFile))
}

func (s *Store) unpackSet(ctx context.Context, id, work string) error {
	remote, file := path.Join(sharedArtifacts, id), filepath.Join(work, archiveFile)
	want, err := s.bucket.getText(ctx, path.Join(remote, archiveDigest))
	if err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(work, 0o700), s.bucket.getFile(ctx, path.Join(remote, archiveFile), file)); err != nil {
		return err
	}
	if got, err := measure(work, archiveFile); err != nil || got.SHA256 != want {
		return errors.Join(fmt.Errorf("%w: its artifacts do not match their checksum", ErrDamaged), err)
	}
	archive, err := os.Open(file)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := filecopy.Unpack(archive, filecopy.Destination{Path: filepath.Join(work, id), UID: -1, GID: -1}); err != nil {
		return err
	}
	return syncTree(filepath.Join(work, id))
}

func (s *Store) deleteShared(ctx context.Context, name string) error {
	remote := path.Join(sharedSnapshots, name)
	id, err := s.sharedSetOf(ctx, name)
	if err == nil {
		err = s.bucket.remove(ctx, path.Join(remote, digestFile))
	}
	if err == nil && id != "" {
		err = s.releaseSharedSet(ctx, path.Join(sharedArtifacts, id), name)
	}
	if err != nil {
		return err
	}
	return s.bucket.removeAll(ctx, remote)
}

func (s *Store) releaseSharedSet(ctx context.Context, set, holder string) error {
	if err := s.bucket.remove(ctx, path.Join(set, holdersDir, holder)); err != nil {
		return err
	}
	if others, err := s.bucket.list(ctx, path.Join(set, holdersDir)); err != nil || len(others) > 0 {
		return err
	}
	if err := s.bucket.remove(ctx, path.Join(set, archiveDigest)); err != nil {
		return err
	}
	return s.bucket.remove(ctx, path.Join(set, archiveFile))
}

// touch notes a use of a local copy, and reports whether the snapshot is one.
func (s *Store) touch(name string) bool {
	return s.bucket != nil && os.Chtimes(filepath.Join(s.dir, name, copyMark), time.Time{}, time.Now()) == nil
}

// trimCache never removes a snapshot that the bucket does not have.
func (s *Store) trimCache() error {
	type cached struct {
		name string
		used time.Time
	}
	names, err := s.ListLocal()
	var copies []cached
	for _, name := range names {
		if mark, err := os.Stat(filepath.Join(s.dir, name, copyMark)); err == nil {
			copies = append(copies, cached{name, mark.ModTime()})
		}
	}
	slices.SortFunc(copies, func(a, b cached) int { return b.used.Compare(a.used) })
	var total int64
	for _, c := range copies {
		files, _ := os.ReadDir(filepath.Join(s.dir, c.name, imageDir))
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				total += info.Size()
			}
		}
		if total > s.cacheBytes && time.Since(c.used) > recentUse {
			err = errors.Join(err, s.deleteLocal(c.name))
		}
	}
	return err
}
