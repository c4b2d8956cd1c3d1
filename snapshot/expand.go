package snapshot

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/delta"
)

// writeBytes is large enough for a write to be worth a goroutine.
const writeBytes = 1 << 20

// baseError is damage that a new copy of the deltas would not mend.
type baseError struct{ error }

func (e baseError) Unwrap() error { return e.error }

// expand remakes the cached image of a snapshot from its deltas.
func (s *Store) expand(ctx context.Context, e *entry, m *Manifest) error {
	s.mu.Lock()
	bad, err := s.evict(e.name)
	s.mu.Unlock()
	if err := errors.Join(err, os.RemoveAll(bad)); err != nil {
		return err
	}
	dir, err := os.OpenRoot(s.path(e.name))
	if err != nil {
		return err
	}
	defer dir.Close()
	deltas := folder{dir, deltaDir, m.Deltas}
	if _, err := deltas.verify(nil); err != nil {
		return err
	}
	s.trimImages(m.Size())
	if e.base == "" {
		return s.apply(e, m, deltas, nil)
	}

	s.hold(e.base)
	defer s.letGo(e.base)
	err = s.applyToBase(e, m, deltas)
	if s.bucket != nil && (errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged)) {
		if err = s.downloadBase(ctx, e.base); err == nil {
			err = s.applyToBase(e, m, deltas)
		}
	}
	switch {
	case errors.Is(err, ErrNotFound):
		return baseError{fmt.Errorf("%w: its base %s is missing", ErrDamaged, e.base.name())}
	case errors.Is(err, ErrDamaged):
		return baseError{fmt.Errorf("its base %s: %w", e.base.name(), err)}
	}
	return err
}

// applyToBase checks the base only if the result is wrong, so damage to pages that the deltas do not use is harmless.
func (s *Store) applyToBase(e *entry, m *Manifest, deltas folder) error {
	b, err := s.openBase(e.base)
	if err != nil {
		return err
	}
	defer b.close()
	if err = s.apply(e, m, deltas, b); errors.Is(err, ErrDamaged) {
		if _, cause := b.verify(); cause != nil {
			return cause
		}
	}
	return err
}

func (s *Store) apply(e *entry, m *Manifest, deltas folder, b *base) error {
	work := s.stagingPath()
	defer os.RemoveAll(work)
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	for i, want := range m.Files {
		encoded, err := deltas.open(m.Deltas[i])
		if err != nil {
			return err
		}
		if err := errors.Join(decodeFile(work, want, encoded, b), encoded.Close()); err != nil {
			return err
		}
	}
	stamps, err := stampsOf(os.Stat, work, m.Files)
	if err != nil {
		return err
	}
	return s.cacheImage(e, work, stamps)
}

func decodeFile(dir string, want File, encoded *os.File, b *base) error {
	pages, done, err := b.pages(want.Name)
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

// writeFile makes a file, without syncing it, and measures what goes into it.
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
