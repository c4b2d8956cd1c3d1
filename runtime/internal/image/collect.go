package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/reference"
)

// ErrInUse means that an image is leased, by this process or another.
var ErrInUse = errors.New("it is in use")

const lockSuffix = ".lock"

// Remove forgets a pinned reference, and deletes its files unless another reference shares them. It returns ErrInUse
// while the reference is leased. Removing what is not there, or a dir: image, succeeds.
func (s *Store) Remove(pinned string) error {
	ref, err := parse(pinned)
	if err != nil || ref.Kind == reference.Directory {
		return err
	}
	if ref.Digest == "" {
		return s.failure(pinned, errors.New("only a reference with a digest can be removed"))
	}
	s.sweep()
	if err := s.unpin(s.recordPath(pinsDir, ref)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s.failure(pinned, err)
	}
	return nil
}

// Prune removes each image that is neither leased nor among the pinned references that needed returns, and returns the
// names of those removed. Removal is slow, so it asks needed afresh for each image.
func (s *Store) Prune(needed func() ([]string, error)) (removed []string, _ error) {
	s.sweep()
	pins, err := readRecords[pin](filepath.Join(s.dir, pinsDir))
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Sorted(maps.Keys(pins)) {
		keep, err := needed()
		if err != nil {
			return removed, err
		}
		if slices.ContainsFunc(keep, func(pinned string) bool { return s.isPinOf(path, pinned) }) {
			continue
		}
		name := cmp.Or(pins[path].Pinned, "sha256:"+pins[path].ID)
		switch err := s.unpin(path); {
		case err == nil:
			removed = append(removed, name)
		case !errors.Is(err, ErrInUse) && !errors.Is(err, fs.ErrNotExist):
			return removed, s.failure(name, err)
		}
	}
	return removed, nil
}

func (s *Store) isPinOf(path, pinned string) bool {
	ref, err := parse(pinned)
	return err == nil && s.recordPath(pinsDir, ref) == path
}

func (s *Store) unpin(path string) (err error) {
	record, err := readRecord[pin](path)
	if err != nil {
		return err
	}
	claimed, err := s.claim(context.Background(), record.ID)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, claimed.finish()) }()

	held, err := tryLock(path, os.O_RDONLY, unix.LOCK_EX)
	if errors.Is(err, errLocked) {
		return ErrInUse
	}
	if err != nil {
		return err
	}
	defer held.release()
	aliases, err := readRecords[alias](filepath.Join(s.dir, aliasesDir))
	if err != nil {
		return err
	}
	for aliasPath, record := range aliases {
		if s.isPinOf(path, record.Pinned) {
			if err := os.RemoveAll(aliasPath); err != nil {
				return err
			}
		}
	}
	return os.Remove(path)
}

// claim is the exclusive right to change one image. Its lock file outlives a holder that dies, which tells sweep what
// to tidy.
type claim struct {
	store *Store
	id    string
	lock  *lock
}

func (s *Store) claim(ctx context.Context, id string) (*claim, error) {
	held, err := waitLock(ctx, filepath.Join(s.dir, workDir, id+lockSuffix), os.O_RDONLY|os.O_CREATE, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	return &claim{store: s, id: id, lock: held}, nil
}

func (c *claim) scratch() string {
	return filepath.Join(c.store.dir, workDir, c.id)
}

// finish deletes the scratch directory, the root file system if no pin names it, and the layers that no root needs, and
// gives up the claim. It creates no file, so that it works on a full disk.
func (c *claim) finish() error {
	defer c.lock.release()
	if err := os.RemoveAll(c.scratch()); err != nil {
		return err
	}
	pins, err := readRecords[pin](filepath.Join(c.store.dir, pinsDir))
	if err != nil {
		return err
	}
	pinned := false
	for _, record := range pins {
		pinned = pinned || record.ID == c.id
	}
	if !pinned {
		if err := c.removeRoots(); err != nil {
			return err
		}
	}
	// Only a root that is a list needs the layers.
	info, err := os.Lstat(c.store.rootPath(c.id, Unpacker))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		err = c.store.releaseLayers(c.id)
	}
	if err != nil {
		return err
	}
	return os.Remove(c.lock.file.Name())
}

func (c *claim) removeRoots() error {
	// The newer root goes first, since it may be a link to the older.
	for _, path := range []string{c.store.failedRepairPath(c.id), c.store.rootPath(c.id, Unpacker), c.store.rootPath(c.id, 0)} {
		// The rename keeps a half-deleted root from ever being taken for a whole one.
		if err := os.Rename(path, c.scratch()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.RemoveAll(c.scratch()); err != nil {
			return err
		}
	}
	return nil
}

// sweep finishes the claims of dead processes, and releases the layers of roots that are gone. Whatever it cannot finish
// stays for the next sweep.
func (s *Store) sweep() {
	finish := func(id string, flag int) {
		if held, err := tryLock(filepath.Join(s.dir, workDir, id+lockSuffix), flag, unix.LOCK_EX); err == nil {
			_ = (&claim{store: s, id: id, lock: held}).finish()
		}
	}
	entries, _ := os.ReadDir(filepath.Join(s.dir, workDir))
	for _, entry := range entries {
		if id, isLock := strings.CutSuffix(entry.Name(), lockSuffix); isLock {
			finish(id, os.O_RDONLY)
		}
	}
	// A backup may have caught a pull's record of its layers and missed its claim.
	entries, _ = os.ReadDir(filepath.Join(s.dir, usesDir))
	for _, entry := range entries {
		if !exists(s.rootPath(entry.Name(), Unpacker)) {
			finish(entry.Name(), os.O_RDONLY|os.O_CREATE)
		}
	}
}
