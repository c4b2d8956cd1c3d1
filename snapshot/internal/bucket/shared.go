package bucket

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

const (
	refsDir   = "holders"
	copiesDir = "copies"
	// readyMarker is in a copy that is complete, and that no worker has begun to delete or has found damaged.
	readyMarker = "offered"
)

// shared is a directory of the bucket with data that several snapshots need: a base, or a set of artifacts. Each of those
// snapshots has an empty blob, its reference, under holders/. The data is under copies/KEY.RANDOM/, where KEY is the ID
// of the key that encrypts it. The first release's plain copies are under copies/RANDOM/.
//
// Workers share no lock. To use the data, a worker writes its reference and then looks for a ready marker. To delete the
// data, a worker removes the ready markers and then looks for a reference. If the two race, at least one sees the other's
// write. A worker that finds no marker uploads a copy under a new name, which no deletion under way has listed. A crash at
// any step can leave data that nothing needs, and never loses data that something needs.
type shared struct {
	bucket *Bucket
	dir    string
}

var errDeletedDuringUpload = errors.New("it was deleted during its upload")

// content is what a copy consists of: the keys of its blobs, and the way to upload them.
type content struct {
	keys   []string
	upload func(to blob.Store) error
}

// completeIn reports whether a listing of copies/ has all of the content under a copy's name.
func (c content) completeIn(listing []string, name string) bool {
	return !slices.ContainsFunc(c.keys, func(key string) bool { return !slices.Contains(listing, path.Join(name, key)) })
}

func (s shared) store() blob.Store { return blob.Sub(s.bucket.store, s.dir) }

func (s shared) copy(name string) blob.Store { return blob.Sub(s.store(), path.Join(copiesDir, name)) }

// retain adds a snapshot's reference, and uploads a new copy if none is ready.
func (s shared) retain(ctx context.Context, snapshot string, want content) error {
	// The intent goes first, so that Delete finds the reference however far the upload got.
	if err := blob.Write(ctx, s.bucket.snapshot(snapshot), path.Join(intentsDir, s.dir), nil); err != nil {
		return err
	}
	if err := blob.Write(ctx, s.store(), path.Join(refsDir, snapshot), nil); err != nil {
		return err
	}
	for {
		if ready, err := s.hasReadyCopy(ctx, want); ready || err != nil {
			return err
		}
		ran := false
		_, err, _ := s.bucket.uploads.Do(s.dir, func() (any, error) {
			ran = true
			if ready, err := s.hasReadyCopy(ctx, want); ready || err != nil {
				return nil, err
			}
			return nil, s.addCopy(ctx, snapshot, want)
		})
		// A caller that waited for another's upload looks again, unless the bucket is down. Each has a paused actor, and
		// they must not wait out the same outage one after another.
		if ran || errors.Is(err, blob.ErrUnavailable) && !errors.Is(err, context.Canceled) {
			return err
		}
	}
}

// copyPrefix begins the name of each copy that is under the key with which this worker encrypts.
func (s shared) copyPrefix() string { return s.bucket.store.KeyID().String() + "." }

func isPlainCopy(name string) bool { return !strings.Contains(name, ".") }

// hasReadyCopy reports whether a copy has a ready marker and all its blobs. Only a copy under this worker's own key counts,
// so that one key opens a snapshot and all that it needs.
func (s shared) hasReadyCopy(ctx context.Context, want content) (bool, error) {
	listing, err := keysBelow(ctx, s.store(), copiesDir)
	return slices.ContainsFunc(listing, func(key string) bool {
		return strings.HasPrefix(key, s.copyPrefix()) && isReadyMarker(key) && want.completeIn(listing, path.Dir(key))
	}), err
}

// addCopy uploads a copy and marks it ready. Only the snapshot's reference keeps the copy from deletion, and another
// worker can delete the snapshot at any time. So the reference and the blobs are checked before and after the marking.
func (s shared) addCopy(ctx context.Context, snapshot string, want content) error {
	name := s.copyPrefix() + rand.Text()
	check := func() error {
		listing, err := keysBelow(ctx, s.store(), copiesDir)
		if err == nil {
			_, err = s.store().Stat(ctx, path.Join(refsDir, snapshot))
		}
		if errors.Is(err, blob.ErrNotFound) || err == nil && !want.completeIn(listing, name) {
			return errors.Join(errDeletedDuringUpload, s.copy(name).Delete(ctx, readyMarker), s.release(ctx, snapshot))
		}
		return err
	}
	if err := want.upload(s.copy(name)); err != nil {
		return err
	}
	if err := check(); err != nil {
		return err
	}
	if err := blob.Write(ctx, s.copy(name), readyMarker, nil); err != nil {
		return err
	}
	return check()
}

func isReadyMarker(key string) bool { return path.Base(key) == readyMarker }

// release removes a snapshot's reference, and the data if that was the last. It can be repeated.
func (s shared) release(ctx context.Context, snapshot string) error {
	if err := s.store().Delete(ctx, path.Join(refsDir, snapshot)); err != nil {
		return err
	}
	if referenced, err := s.referenced(ctx); referenced || err != nil {
		return err
	}
	listing, err := keysBelow(ctx, s.bucket.store, s.dir)
	if err != nil {
		return err
	}
	var markers, data []string
	for _, key := range listing {
		switch {
		case strings.HasPrefix(key, refsDir+"/"):
			return nil
		case isReadyMarker(key):
			markers = append(markers, key)
		default:
			data = append(data, key)
		}
	}
	if err := s.deleteEach(ctx, markers); err != nil {
		return err
	}
	if referenced, err := s.referenced(ctx); referenced || err != nil {
		return err
	}
	return s.deleteEach(ctx, data)
}

func (s shared) referenced(ctx context.Context) (bool, error) {
	for _, err := range s.store().List(ctx, refsDir, 1) {
		return true, err
	}
	return false, nil
}

func (s shared) deleteEach(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := s.store().Delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// readOrPlain is readCopies for data whose digest download checks against one that it did not take from the copy.
func (s shared) readOrPlain(ctx context.Context, download func(from blob.Store) error) error {
	return s.readCopies(ctx, true, download)
}

// read is readCopies for encrypted copies only.
func (s shared) read(ctx context.Context, download func(from blob.Store) error) error {
	return s.readCopies(ctx, false, download)
}

// readCopies calls download with one copy after another, until one is whole and under a known key. It tries the ready ones
// first, and the plain ones last or not at all.
func (s shared) readCopies(ctx context.Context, plain bool, download func(from blob.Store) error) error {
	listing, err := keysBelow(ctx, s.store(), copiesDir)
	if err != nil {
		return err
	}
	slices.Sort(listing)
	var ready, others []string
	for _, key := range listing {
		if name, _, _ := strings.Cut(key, "/"); slices.Contains(listing, path.Join(name, readyMarker)) {
			ready = append(ready, name)
		} else {
			others = append(others, name)
		}
	}
	all := slices.Compact(slices.Concat(ready, others))
	names := slices.DeleteFunc(slices.Clone(all), isPlainCopy)
	if plain {
		names = append(names, slices.DeleteFunc(all, func(name string) bool { return !isPlainCopy(name) })...)
	}
	var wrongKey, first error
	for _, name := range names {
		from := s.copy(name)
		if isPlainCopy(name) {
			from = blob.Sub(s.bucket.store.Unauthenticated(), path.Join(s.dir, copiesDir, name))
		}
		err := download(from)
		if errors.Is(err, blob.ErrWrongKey) {
			wrongKey = cmp.Or(wrongKey, err)
			continue
		}
		if !format.MissingOrDamaged(err) {
			return err
		}
		if slices.Contains(ready, name) {
			// Without the marker, the next snapshot that needs the data uploads a good copy. If this fails, the next reader
			// tries again.
			_ = s.copy(name).Delete(ctx, readyMarker)
		}
		first = cmp.Or(first, err)
	}
	// A copy that could not be read may be intact, so the data must not be called damaged or missing.
	return cmp.Or(wrongKey, first, fmt.Errorf("%s: %w", s.dir, blob.ErrNotFound))
}
