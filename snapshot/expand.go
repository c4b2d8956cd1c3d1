package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// baseError is damage to a snapshot's base, which a new copy of its deltas would not repair.
type baseError struct{ error }

func (e baseError) Unwrap() error { return e.error }

// expand rebuilds the cached image of a snapshot from its deltas.
func (s *Store) expand(ctx context.Context, e *catalog.Entry, m *Manifest) error {
	damaged, err := s.images.Evict(e.Name)
	if err := errors.Join(err, os.RemoveAll(damaged)); err != nil {
		return err
	}
	dir, err := os.OpenRoot(s.catalog.Path(e.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	deltas := format.FileSet{Parent: dir, Dir: format.DeltaDir, Files: m.Deltas}
	if _, err := deltas.Verify(nil); err != nil {
		return err
	}
	s.images.Trim(m.Size())
	if e.Base == "" {
		return s.decode(e, m, deltas, nil)
	}

	s.catalog.RetainBase(e.Base)
	defer s.catalog.ReleaseBase(e.Base)
	err = s.decodeWithBase(e, m, deltas)
	if s.bucket != nil && format.MissingOrDamaged(err) {
		if err = s.downloadBase(ctx, e.Base); err == nil {
			err = s.decodeWithBase(e, m, deltas)
		}
	}
	switch {
	case errors.Is(err, ErrNotFound):
		return baseError{fmt.Errorf("%w: its base %s is missing", ErrDamaged, e.Base.Name())}
	case errors.Is(err, ErrDamaged):
		return baseError{fmt.Errorf("its base %s: %w", e.Base.Name(), err)}
	}
	return err
}

// decodeWithBase verifies the base only if the result is wrong, so damage to pages that the deltas do not use is harmless.
func (s *Store) decodeWithBase(e *catalog.Entry, m *Manifest, deltas format.FileSet) error {
	base, err := s.catalog.OpenBase(e.Base)
	if err != nil {
		return err
	}
	defer base.Close()
	if err = s.decode(e, m, deltas, base.Dir); errors.Is(err, ErrDamaged) {
		if cause := base.Verify(); cause != nil {
			return cause
		}
	}
	return err
}

func (s *Store) decode(e *catalog.Entry, m *Manifest, deltas format.FileSet, base *os.Root) error {
	work := s.staging.NewPath()
	defer os.RemoveAll(work)
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	if err := format.DecodeDeltas(work, m.Files, deltas, base); err != nil {
		return err
	}
	verified, err := format.Stamps(work, m.Files)
	if err != nil {
		return err
	}
	return s.catalog.CacheImage(e, work, verified)
}
