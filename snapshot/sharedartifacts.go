package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/sluice-dev/sluice/internal/filecopy"
)

// In a bucket, a set of artifacts is a tar archive and its digest.
const (
	archiveFile   = "set.tar"
	archiveDigest = "set.sha256"
)

func (s *Store) uploadArtifacts(ctx context.Context, snap *Snapshot) error {
	dir, err := s.heldBy(snap.dir)
	if dir == "" {
		return err
	}
	id := filepath.Base(dir)
	if err := s.bucket.putText(ctx, path.Join(sharedSnapshots, snap.Name, holdFile), id); err != nil {
		return err
	}
	return s.join(ctx, snap.Name, path.Join(sharedArtifacts, id), content{[]string{archiveFile, archiveDigest}, func(remote string) error {
		archive, err := os.Create(s.stagingPath())
		if err != nil {
			return err
		}
		defer os.Remove(archive.Name())
		if err := errors.Join(filecopy.Pack(archive, dir), archive.Close()); err != nil {
			return err
		}
		measured, err := measurePath(archive.Name())
		if err == nil {
			err = s.bucket.putFile(ctx, path.Join(remote, archiveFile), archive.Name())
		}
		if err != nil {
			return err
		}
		return s.bucket.putText(ctx, path.Join(remote, archiveDigest), measured.SHA256)
	}})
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

// fetchArtifacts has the directory holder keep the artifacts of a snapshot in the bucket.
func (s *Store) fetchArtifacts(ctx context.Context, name, holder string) error {
	id, err := s.sharedSetOf(ctx, name)
	if id == "" {
		return err
	}
	dir := filepath.Join(s.dir, artifactsDir, id)
	if held, err := s.holdArtifacts(dir, holder); held != nil || err != nil {
		return err
	}

	work := s.stagingPath()
	defer os.RemoveAll(work)
	err = commons{s.bucket, path.Join(sharedArtifacts, id)}.read(ctx, func(remote string) error { return s.unpackSet(ctx, remote, id, work) })
	if err != nil {
		return err
	}
	s.artifacts.Lock()
	defer s.artifacts.Unlock()
	if !exists(filepath.Join(dir, holdFile)) {
		// What is left of a damaged set is in the way.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	// Another snapshot's download may have brought the same set meanwhile.
	if err := os.Rename(filepath.Join(work, id), dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return os.Link(filepath.Join(dir, holdFile), filepath.Join(holder, holdFile))
}

func (s *Store) unpackSet(ctx context.Context, remote, id, work string) error {
	file := filepath.Join(work, archiveFile)
	want, err := s.bucket.getText(ctx, path.Join(remote, archiveDigest))
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700), s.bucket.getFile(ctx, path.Join(remote, archiveFile), file)); err != nil {
		return err
	}
	if got, err := measurePath(file); err != nil || got.SHA256 != want {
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
