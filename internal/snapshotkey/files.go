package snapshotkey

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-dev/sluice/internal/statedir"
)

// maxFileBytes stops the reading of something that is no key file, such as a device.
const maxFileBytes = 1 << 20

// Load returns one machine's keys: those in file, or if that is "" those of the state directory, where it makes the first.
// Once it returns, a key that it made and the record of which key encrypts are durable. The caller has locked the directory.
func Load(dir statedir.Dir, file string) (Ring, error) {
	record := dir.Path(statedir.SnapshotKeyID)
	recorded, err := os.ReadFile(record)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	used := strings.TrimSpace(string(recorded))

	path := cmp.Or(file, dir.Path(statedir.SnapshotKey))
	ring, err := read(path)
	// A link to a volume that is not mounted yet is no reason to make a key.
	if _, missing := os.Lstat(path); err != nil && (file != "" || !errors.Is(missing, fs.ErrNotExist)) {
		return nil, fmt.Errorf("the snapshot key %s: %w", path, err)
	}
	if err := ring.CheckUsed(used); err != nil {
		return nil, fmt.Errorf("the snapshot key %s: %w, or pass its file with --snapshot-key. "+
			"If the key is lost for good, remove %s to go on without those snapshots", path, err, record)
	}
	if len(ring) == 0 {
		ring = New()
		if err := writeDurably(path, ring.Text()); err != nil {
			return nil, fmt.Errorf("save the new snapshot key: %w", err)
		}
	}
	if id := ring[0].ID.String(); id != used {
		if err := writeDurably(record, []byte(id+"\n")); err != nil {
			return nil, fmt.Errorf("record the snapshot key's ID: %w", err)
		}
	}
	return ring, nil
}

func read(path string) (Ring, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
	if err != nil {
		return nil, err
	}
	return Parse(text)
}

// writeDurably uses a fixed temporary name, so that the next try replaces what a crash has left.
func writeDurably(path string, content []byte) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
