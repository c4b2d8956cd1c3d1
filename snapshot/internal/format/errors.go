package format

import (
	"errors"
	"fmt"
	"os"

	"github.com/sluice-dev/sluice/internal/blob"
)

// The errors that a snapshot can have. Package snapshot exports and documents them.
var (
	ErrNotFound    = blob.ErrNotFound
	ErrExists      = errors.New("it already exists")
	ErrDamaged     = blob.ErrDamaged
	ErrNewerFormat = blob.ErrNewerFormat
	ErrOutdated    = errors.New("another release made it")
)

// hostError is an error of CheckHost.
type hostError struct{ error }

// Unusable reports whether an error lies in the snapshot itself, so that it would recur on this machine.
func Unusable(err error) bool {
	return MissingOrDamaged(err) || errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrOutdated) || errors.As(err, new(hostError))
}

// MissingOrDamaged reports whether another copy of the same data might do better.
func MissingOrDamaged(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged)
}

// damagedIfMissing leaves other errors as they are: running out of descriptors, for one, says nothing about a snapshot.
func damagedIfMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}
