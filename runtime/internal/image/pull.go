package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// PullOptions adjusts one pull.
type PullOptions struct {
	Auth Auth
	// Progress, if set, is called while layers are fetched and unpacked, one call at a time.
	Progress func(Progress)
	// Refresh asks the registry what a tag names now, even if the tag is cached.
	Refresh bool
	// MinUnpacker is Unpacker for a new sandbox, and for a restore the Image.Unpacker that the snapshot was made on. The
	// pull returns the oldest root file system that meets it, and unpacks a cached image again if there is none.
	MinUnpacker int
}

// Resolve pins a reference to the content that its source holds now. A reference that is pinned already needs no I/O,
// and a dir: reference pins only to its absolute path.
func (s *Store) Resolve(ctx context.Context, ref string, auth Auth) (pinned string, err error) {
	parsed, err := parse(ref)
	if err != nil {
		return "", err
	}
	if parsed.Digest != "" || parsed.Kind == reference.Directory {
		return parsed.String(), nil
	}
	if parsed.Kind == reference.Archive {
		if known, ok := s.recall(parsed, stamp(parsed)); ok {
			return known.String(), nil
		}
	}
	digest, err := s.source(parsed, auth).resolve(ctx)
	if err != nil {
		return "", s.failure(ref, err)
	}
	return parsed.Pin(digest.String()).String(), nil
}

// Authorize asks the registry whether these credentials may read a reference, which the cache never asks.
func (s *Store) Authorize(ctx context.Context, ref string, auth Auth) error {
	parsed, err := parse(ref)
	if err != nil {
		return err
	}
	if _, err := s.source(parsed, auth).resolve(ctx); err != nil {
		return s.failure(ref, err)
	}
	return nil
}

// Pull returns a leased image, which it fetches and unpacks unless the store has it. A registry tag that was pulled
// before is used without asking the registry. The caller must release the image.
func (s *Store) Pull(ctx context.Context, ref string, opts PullOptions) (*Image, error) {
	parsed, err := parse(ref)
	if err != nil {
		return nil, err
	}
	var image *Image
	if parsed.Kind == reference.Directory {
		image, err = openDirectory(parsed)
	} else {
		image, err = s.pull(ctx, parsed, opts, newMeter(ref, opts.Progress))
	}
	if err != nil {
		return nil, s.failure(ref, err)
	}
	return image, nil
}

func (s *Store) pull(ctx context.Context, ref reference.Reference, opts PullOptions, meter *meter) (*Image, error) {
	// The stamp is taken before the source is read, so that a change in between invalidates the alias.
	stamped := stamp(ref)
	if pinned, ok := s.recall(ref, stamped); ok && (!opts.Refresh || ref.Digest != "") {
		if image, err := s.lease(ctx, pinned, opts.MinUnpacker); err == nil {
			return s.repair(ctx, image, pinned, opts, meter)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	source := s.source(ref, opts.Auth)
	digest, err := source.resolve(ctx)
	if err != nil {
		return nil, err
	}
	pinned := ref.Pin(digest.String())
	image, err := s.lease(ctx, pinned, opts.MinUnpacker)
	if err == nil {
		image, err = s.repair(ctx, image, pinned, opts, meter)
	} else if errors.Is(err, fs.ErrNotExist) {
		image, err = s.install(ctx, source, pinned, digest, meter)
	}
	if err == nil && hasAlias(ref) {
		s.remember(ctx, ref, alias{Stamp: stamped, Digest: pinned.Digest, Pinned: image.Pinned}, image.id)
	}
	return image, err
}

// install adds an image to the store and leases it.
func (s *Store) install(ctx context.Context, source source, pinned reference.Reference, digest v1.Hash, meter *meter) (*Image, error) {
	content, err := source.load(ctx, digest)
	if err != nil {
		return nil, err
	}
	s.sweep()
	var image *Image
	err = s.withClaim(ctx, content.id, func(scratch string) error {
		path := s.recordPath(pinsDir, pinned)
		hasPin := exists(path)
		if !hasPin || !s.hasRoot(content.id) {
			if err := s.tryUnpack(ctx, pinned.String(), content, scratch, meter); err != nil {
				return err
			}
		}
		// A pin that exists may be leased, and replacing it would void the lease.
		if !hasPin {
			if err := writeRecord(scratch, path, pin{ID: content.id, Config: content.config, Pinned: pinned.String()}); err != nil {
				return err
			}
		}
		image, err = s.lease(ctx, pinned, Unpacker)
		return err
	})
	return image, err
}

// withClaim runs change with the claim on an image and an empty scratch directory.
func (s *Store) withClaim(ctx context.Context, id string, change func(scratch string) error) error {
	claimed, err := s.claim(ctx, id)
	if err != nil {
		return err
	}
	// A failure to tidy does not spoil the change, and the next sweep tries again.
	defer func() { _ = claimed.finish() }()
	if err := os.RemoveAll(claimed.scratch()); err != nil {
		return err
	}
	if err := os.Mkdir(claimed.scratch(), 0o700); err != nil {
		return err
	}
	return change(claimed.scratch())
}

// hasAlias reports whether the store remembers what ref resolves to. A layout is as quick to ask as the store.
func hasAlias(ref reference.Reference) bool {
	return ref.Digest == "" && ref.Kind != reference.Layout
}

// recall pins ref without asking its source, if it can.
func (s *Store) recall(ref reference.Reference, stamp string) (pinned reference.Reference, ok bool) {
	if !hasAlias(ref) {
		return ref, ref.Digest != ""
	}
	record, err := readRecord[alias](s.recordPath(aliasesDir, ref))
	return ref.Pin(record.Digest), err == nil && record.Stamp == stamp
}

// remember records an alias if it can. Without one, the next pull only has to ask the source again.
func (s *Store) remember(ctx context.Context, ref reference.Reference, record alias, id string) {
	_ = s.withClaim(ctx, id, func(scratch string) error {
		return writeRecord(scratch, s.recordPath(aliasesDir, ref), record)
	})
}

// stamp identifies the present state of a Docker archive. It is empty for other references and for a missing file.
func stamp(ref reference.Reference) string {
	if ref.Kind != reference.Archive {
		return ""
	}
	return fileStamp(ref.Location)
}

func fileStamp(path string) string {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil {
		return ""
	}
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}

func openDirectory(ref reference.Reference) (*Image, error) {
	info, err := os.Stat(ref.Location)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path", err)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; use docker-archive: for the output of docker save", ref.Location)
	}
	return &Image{Pinned: ref.String(), Layers: []string{ref.Location}}, nil
}

// parse reads a reference and makes its path absolute.
func parse(ref string) (reference.Reference, error) {
	parsed, err := reference.Parse(ref)
	if err == nil && parsed.Kind != reference.Registry {
		parsed.Location, err = filepath.Abs(parsed.Location)
	}
	return parsed, err
}

// failure names the image in an error, and makes one safe line of what a registry or an archive put in it.
func (s *Store) failure(ref string, err error) error {
	if shortage, ok := errors.AsType[*diskspace.ShortageError](err); ok {
		err = shortage
	} else if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = explained{fmt.Sprintf("no space left in %s; free some, or choose another state directory", s.dir), err}
	}
	return explained{printable.Line(fmt.Sprintf("image %s: %v", ref, err)), err}
}

// explained replaces an error's text and keeps the error reachable.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
