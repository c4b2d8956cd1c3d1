package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// stamp changes whenever a file is written or replaced. No call can set a change time back.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	st := info.Sys().(*syscall.Stat_t)
	return stamp{st.Ino, st.Size, st.Ctim}
}

// damagedIfMissing leaves other errors as they are: a lack of descriptors, say, tells nothing of a snapshot.
func damagedIfMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// manifestStamps are zero for a file that is missing.
func manifestStamps(dir string) (stamps [2]stamp) {
	for i, name := range []string{manifestFile, digestFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			stamps[i] = stampOf(info)
		}
	}
	return stamps
}

// folder is a directory of checksummed files. It reaches them through parent, which stays good if that is renamed.
type folder struct {
	parent *os.Root
	name   string
	files  []File
}

func (f folder) open(file File) (*os.File, error) {
	opened, err := f.parent.Open(filepath.Join(f.name, file.Name))
	return opened, damagedIfMissing(err)
}

func (f folder) stamps() ([]stamp, error) { return stampsOf(f.parent.Stat, f.name, f.files) }

func stampsOf(stat func(string) (fs.FileInfo, error), dir string, files []File) ([]stamp, error) {
	stamps := make([]stamp, len(files))
	for i, file := range files {
		info, err := stat(filepath.Join(dir, file.Name))
		if err != nil {
			return nil, damagedIfMissing(err)
		}
		if info.Size() != file.Size {
			return nil, fmt.Errorf("%w: %s has %d bytes and should have %d", ErrDamaged, file.Name, info.Size(), file.Size)
		}
		stamps[i] = stampOf(info)
	}
	return stamps, nil
}

// verify checks the files, which runsc does not, and returns their stamps. It reads none if those are the trusted ones.
func (f folder) verify(trusted []stamp) ([]stamp, error) {
	stamps, err := f.stamps()
	if err != nil || slices.Equal(stamps, trusted) {
		return stamps, err
	}
	for _, want := range f.files {
		file, err := f.open(want)
		if err != nil {
			return nil, err
		}
		got, err := measure(file)
		if err != nil {
			return nil, err
		}
		if got != want {
			return nil, fmt.Errorf("%w: %s does not match its checksum", ErrDamaged, want.Name)
		}
	}
	return stamps, nil
}

// verifyIn is verify for the directory name in parent.
func verifyIn(parent, name string, files []File, trusted []stamp) ([]stamp, error) {
	root, err := os.OpenRoot(parent)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return folder{root, name, files}.verify(trusted)
}

// measure reads a file and closes it.
func measure(file *os.File) (File, error) {
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return File{Name: filepath.Base(file.Name()), Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

func measurePath(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	return measure(file)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return syncPath(path)
	})
}
