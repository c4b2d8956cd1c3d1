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

	"golang.org/x/sys/unix"
)

// stamp changes whenever a file is written or replaced. No call can set a change time back.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func stampsOf(snap *Snapshot) ([]stamp, error) {
	var stamps []stamp
	for _, file := range snap.Manifest.Files {
		var st unix.Stat_t
		if err := unix.Stat(filepath.Join(snap.ImageDir(), file.Name), &st); err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, file.Name, err)
		}
		if st.Size != file.Size {
			return nil, fmt.Errorf("%w: %s has %d bytes and should have %d", ErrDamaged, file.Name, st.Size, file.Size)
		}
		stamps = append(stamps, stamp{st.Ino, st.Size, st.Ctim})
	}
	return stamps, nil
}

// verify checks the checkpoint's files. runsc does not: it returns before it has read them.
func (s *Store) verify(snap *Snapshot) error {
	stamps, err := stampsOf(snap)
	if err != nil {
		return err
	}
	s.mu.Lock()
	unchanged := slices.Equal(stamps, s.verified[snap.Name])
	s.mu.Unlock()
	if unchanged {
		return nil
	}
	for _, want := range snap.Manifest.Files {
		got, err := measure(snap.ImageDir(), want.Name)
		if err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("%w: %s does not match its checksum", ErrDamaged, want.Name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.verified[snap.Name] = stamps
	return nil
}

func measure(dir, name string) (File, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return File{Name: name, Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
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
