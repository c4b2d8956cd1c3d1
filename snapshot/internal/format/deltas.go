package format

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/delta"
)

const (
	deltaSuffix = ".zst"
	// writeBytes is large enough for a write to be worth a goroutine.
	writeBytes = 1 << 20
)

// EncodeDelta writes into dir, without syncing it, the difference of the checkpoint file source from the file of the same
// name in base. base is a whole snapshot's directory, or nil to only compress.
func EncodeDelta(dir, source string, base *os.Root) (File, error) {
	target, err := os.Open(source)
	if err != nil {
		return File{}, err
	}
	defer target.Close()
	info, err := target.Stat()
	if err != nil {
		return File{}, err
	}
	pages, done, err := openPages(base, info.Name())
	if err != nil {
		return File{}, err
	}
	defer done()
	return writeFile(filepath.Join(dir, info.Name()+deltaSuffix), func(to *bufio.Writer) error {
		return delta.Encode(to, target, info.Size(), pages)
	})
}

// DecodeDeltas rebuilds the checkpoint's files in dir from one delta each, and verifies them. base is as for EncodeDelta.
func DecodeDeltas(dir string, files []File, deltas FileSet, base *os.Root) error {
	for i, want := range files {
		encoded, err := deltas.open(deltas.Files[i])
		if err != nil {
			return err
		}
		if err := errors.Join(decodeFile(dir, want, encoded, base), encoded.Close()); err != nil {
			return err
		}
	}
	return nil
}

func decodeFile(dir string, want File, encoded *os.File, base *os.Root) error {
	pages, done, err := openPages(base, want.Name)
	if err != nil {
		return err
	}
	defer done()
	got, err := writeFile(filepath.Join(dir, want.Name), func(to *bufio.Writer) error { return delta.Decode(to, encoded, want.Size, pages) })
	switch {
	case errors.Is(err, delta.ErrInvalid):
		return fmt.Errorf("%w: %s: %w", ErrDamaged, want.Name, err)
	case err == nil && got != want:
		return fmt.Errorf("%w: %s, once rebuilt, does not match its checksum", ErrDamaged, want.Name)
	}
	return err
}

// openPages opens a file of the base's checkpoint. It returns nil if there is no base, or no such file.
func openPages(base *os.Root, name string) (_ *io.SectionReader, done func(), err error) {
	if base == nil {
		return nil, func() {}, nil
	}
	file, err := base.Open(filepath.Join(ImageDir, name))
	if errors.Is(err, os.ErrNotExist) {
		return nil, func() {}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return io.NewSectionReader(file, 0, info.Size()), func() { file.Close() }, nil
}

// writeFile makes a file, without syncing it, and returns its size and checksum.
func writeFile(path string, fill func(*bufio.Writer) error) (File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return File{}, err
	}
	measured := &measuringWriter{file: file, hash: sha256.New()}
	buffered := bufio.NewWriterSize(measured, writeBytes)
	if err = fill(buffered); err == nil {
		err = buffered.Flush()
	}
	return File{Name: filepath.Base(path), Size: measured.size, SHA256: hex.EncodeToString(measured.hash.Sum(nil))}, errors.Join(err, file.Close())
}

// measuringWriter hashes while it writes, as the two take about as long.
type measuringWriter struct {
	file *os.File
	hash hash.Hash
	size int64
}

func (w *measuringWriter) Write(data []byte) (int, error) {
	var hashing sync.WaitGroup
	defer hashing.Wait()
	hashing.Go(func() { w.hash.Write(data) })
	w.size += int64(len(data))
	return w.file.Write(data)
}
