package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// trashInfix follows an image's ID in the name of a layer that the holder of its claim is deleting.
const trashInfix = ".trash-"

// uses lists the layers of an image by their names in layersDir, highest first.
type uses struct {
	Layers []string `json:"layers"`
}

func (s *Store) filesOfLayers(record uses) (files []string) {
	for _, name := range record.Layers {
		files = append(files, filepath.Join(s.layerPath(name), layerFiles))
	}
	return files
}

func (s *Store) layerPath(name string) string {
	return filepath.Join(s.dir, layersDir, name)
}

func (s *Store) usesPath(id string) string {
	return filepath.Join(s.dir, usesDir, id)
}

// lockLayers takes the right to change layersDir and usesDir. Its holder never waits for a claim.
func (s *Store) lockLayers(ctx context.Context) (*lock, error) {
	return waitLock(ctx, filepath.Join(s.dir, layersDir), os.O_RDONLY, unix.LOCK_EX)
}

// holdLayers keeps an image's layers in the store, whether they are there yet or not, until releaseLayers. The caller has
// the image's claim.
func (s *Store) holdLayers(ctx context.Context, id string, record uses, scratch string) error {
	// Writing waits for the disk, so only the rename is under the lock.
	draft := filepath.Join(scratch, usesDir)
	if err := writeRecord(scratch, draft, record); err != nil {
		return err
	}
	held, err := s.lockLayers(ctx)
	if err != nil {
		return err
	}
	defer held.release()
	return os.Rename(draft, s.usesPath(id))
}

// publishLayer moves a held layer, which is on disk, from dir into the store, unless another pull was first.
func (s *Store) publishLayer(ctx context.Context, name, dir string) error {
	held, err := s.lockLayers(ctx)
	if err != nil {
		return err
	}
	defer held.release()
	path := s.layerPath(name)
	if !exists(path) {
		return os.Rename(dir, path)
	}
	if openLayer(ctx, path) != nil || ctx.Err() != nil { // A check that was cut short does not show damage.
		return ctx.Err()
	}
	// Sandboxes may be running on the damaged copy, so it stays for as long as the layer does.
	if err := unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE); err != nil {
		return &fs.PathError{Op: "replace", Path: path, Err: err}
	}
	return os.Rename(dir, filepath.Join(path, "damaged"))
}

// releaseLayers deletes those of an image's layers that no other image holds. The caller has the image's claim. It
// creates no file, and it can be repeated after a crash at any step.
func (s *Store) releaseLayers(id string) error {
	if err := s.trashLayers(id); err != nil {
		return err
	}
	trash, err := fs.Glob(os.DirFS(filepath.Join(s.dir, workDir)), id+trashInfix+"*")
	for _, name := range trash {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, workDir, name)))
	}
	return err
}

func (s *Store) trashLayers(id string) error {
	own, err := readRecord[uses](s.usesPath(id))
	if err != nil {
		return ignoreAbsent(err)
	}
	held, err := s.lockLayers(context.Background())
	if err != nil {
		return err
	}
	defer held.release()
	records, err := readRecords[uses](filepath.Join(s.dir, usesDir))
	if err != nil {
		return err
	}
	delete(records, s.usesPath(id))
	used := map[string]bool{}
	for _, record := range records {
		for _, name := range record.Layers {
			used[name] = true
		}
	}
	for _, name := range own.Layers {
		if used[name] {
			continue
		}
		if err := ignoreAbsent(os.Rename(s.layerPath(name), filepath.Join(s.dir, workDir, id+trashInfix+name))); err != nil {
			return err
		}
	}
	return os.Remove(s.usesPath(id))
}
