// Package blob owns the storage of bytes by key: the Store interface, and its implementations for a local directory and
// for an S3 bucket. A store that changes content or keys, as Encrypted and Sub do, is a Store around another.
package blob

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"time"
)

var (
	// ErrNotFound means that no blob has the key.
	ErrNotFound = errors.New("it does not exist")
	// ErrUnavailable means that a remote store failed or refused a request. A later one may succeed.
	ErrUnavailable = errors.New("the snapshot store is unavailable")
)

// UnknownSize is the size of content that is stored up to its end. S3 takes 16 MiB of memory for each such Put.
const UnknownSize = -1

// Store keeps blobs, and is safe for concurrent use. Each call sees the effect of every call that has returned.
//
// A key is a slash-separated path for which fs.ValidPath holds. It must not also be the directory of another key.
type Store interface {
	// Put stores the first size bytes of content, and returns once they are durable. It replaces a blob whole or not at
	// all, so it fails if content ends early. A failed request is retried only if content is an io.ReaderAt and an
	// io.Seeker, as a file and a bytes.Reader are.
	Put(ctx context.Context, key string, content io.Reader, size int64) error
	// Open reads a range of a blob. The part of the range that lies past the blob's end is left out.
	Open(ctx context.Context, key string, r Range) (io.ReadCloser, error)
	// Stat describes a blob without reading it.
	Stat(ctx context.Context, key string) (Info, error)
	// List yields the blobs below a directory at any depth, in no fixed order. It yields at most limit of them, unless
	// that is 0. An error ends the sequence.
	List(ctx context.Context, dir string, limit int) iter.Seq2[Info, error]
	// Delete removes a blob. It succeeds if there is none.
	Delete(ctx context.Context, key string) error
}

// Range is a part of a blob, in bytes. A Length of 0 means up to the end, so the zero Range is the whole blob.
type Range struct {
	Offset, Length int64
}

func (r Range) validate() error {
	// The sum is negative if it overflows.
	if r.Offset < 0 || r.Length < 0 || r.Offset+r.Length < 0 {
		return fmt.Errorf("%d bytes at offset %d are not a range: %w", r.Length, r.Offset, fs.ErrInvalid)
	}
	return nil
}

// Info describes a blob.
type Info struct {
	// Key includes the directory that was listed.
	Key      string
	Size     int64
	Modified time.Time
}

// validateKey also refuses the names of Dir's temporary files, so that every store takes the same keys.
func validateKey(key string) error {
	if !fs.ValidPath(key) || key == "." || strings.Contains("/"+key, "/"+temporaryPrefix) {
		return fmt.Errorf("%q is not a blob's key: %w", key, fs.ErrInvalid)
	}
	return nil
}

// Write stores a blob that is in memory.
func Write(ctx context.Context, s Store, key string, content []byte) error {
	return s.Put(ctx, key, bytes.NewReader(content), int64(len(content)))
}

// Read reads a whole blob into memory.
func Read(ctx context.Context, s Store, key string) ([]byte, error) {
	content, err := s.Open(ctx, key, Range{})
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// Copy copies a blob, whose size may be UnknownSize, from one store to the same key in another.
func Copy(ctx context.Context, to, from Store, key string, size int64) error {
	content, err := from.Open(ctx, key, Range{})
	if err != nil {
		return err
	}
	defer content.Close()
	return to.Put(ctx, key, content, size)
}

// ListAll returns every blob below a directory, or none with an error.
func ListAll(ctx context.Context, s Store, dir string) (all []Info, _ error) {
	for info, err := range s.List(ctx, dir, 0) {
		if err != nil {
			return nil, err
		}
		all = append(all, info)
	}
	return all, nil
}

// DeleteAll removes every blob below a directory, and stops at the first error.
func DeleteAll(ctx context.Context, s Store, dir string) error {
	all, err := ListAll(ctx, s, dir)
	for _, info := range all {
		if err := s.Delete(ctx, info.Key); err != nil {
			return err
		}
	}
	return err
}
