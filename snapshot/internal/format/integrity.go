package format

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Stamp is file metadata that changes whenever the file is written or replaced, since no system call can set a change time
// back. A file whose stamp is the same as when it was verified need not be read again.
type Stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// Size returns the size of the file in bytes.
func (s Stamp) Size() int64 { return s.size }

func stampOf(info fs.FileInfo) Stamp {
	st := info.Sys().(*syscall.Stat_t)
	return Stamp{st.Ino, st.Size, st.Ctim}
}

// ManifestStamps returns the stamps of a manifest and its digest. A missing file has the zero stamp.
func ManifestStamps(dir string) (stamps [2]Stamp) {
	for i, name := range []string{ManifestFile, DigestFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			stamps[i] = stampOf(info)
		}
	}
	return stamps
}

// FileSet is a directory of checksummed files. It is reached through Parent, which stays valid if that is renamed.
type FileSet struct {
	Parent *os.Root
	Dir    string
	Files  []File
}

func (f FileSet) open(file File) (*os.File, error) {
	opened, err := f.Parent.Open(filepath.Join(f.Dir, file.Name))
	return opened, damagedIfMissing(err)
}

// Stamps returns the stamps of the files in dir, or ErrDamaged if one is missing or has the wrong size.
func Stamps(dir string, files []File) ([]Stamp, error) { return stampsOf(os.Stat, dir, files) }

func stampsOf(stat func(string) (fs.FileInfo, error), dir string, files []File) ([]Stamp, error) {
	stamps := make([]Stamp, len(files))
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

// Verify compares the files with their checksums, which runsc does not do, and returns their stamps. It reads no file if
// the stamps equal trusted.
func (f FileSet) Verify(trusted []Stamp) ([]Stamp, error) {
	stamps, err := stampsOf(f.Parent.Stat, f.Dir, f.Files)
	if err != nil || slices.Equal(stamps, trusted) {
		return stamps, err
	}
	for _, want := range f.Files {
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

// VerifyIn is Verify for the directory name in parent.
func VerifyIn(parent, name string, files []File, trusted []Stamp) ([]Stamp, error) {
	root, err := os.OpenRoot(parent)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return FileSet{root, name, files}.Verify(trusted)
}

// measure reads a file and closes it.
func measure(file *os.File) (File, error) {
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return File{Name: filepath.Base(file.Name()), Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

// Measure returns the name, size and checksum of a file.
func Measure(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	return measure(file)
}
