// Package staging owns the way in which a directory of the store appears and disappears whole. It is filled in the
// staging area, synced, and renamed into place, and it is renamed back there before it is removed.
package staging

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Area is a directory on the store's file system whose content is discarded at each start.
type Area struct{ dir string }

// Open empties or creates the area.
func Open(dir string) (Area, error) {
	return Area{dir}, errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700))
}

// NewPath returns an unused path in the area.
func (a Area) NewPath() string { return filepath.Join(a.dir, rand.Text()) }

// Trash moves a directory, if it exists, into the area. The caller removes the returned path after releasing its locks.
func (a Area) Trash(dir string) (trash string, err error) {
	trash = a.NewPath()
	if err := os.Rename(dir, trash); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	return trash, nil
}

// Exists is false only for a path that is known to be missing.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// Sync makes a file, or the entries of a directory, durable.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// SyncTree syncs root, and every directory and regular file below it.
func SyncTree(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return Sync(path)
	})
}
