package blob

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// maxOffset lies past the end of any blob, and is small enough that its place in the encrypted form does not overflow.
const maxOffset = 1 << 60

// Encrypted is a Store that encrypts and authenticates each blob, and binds it to its key. It does not hide or
// authenticate which keys exist, nor the sizes and times that Stat and List report.
//
// Open and its reader fail with ErrDamaged, ErrPlain, ErrWrongKey or ErrNewerFormat. A range that begins past the first
// 64 KiB takes two requests, and seems damaged if the blob is replaced between them. Content must not change during a Put.
type Encrypted struct {
	parent Store
	ring   snapshotkey.Ring
}

// Encrypt returns a store that keeps its blobs in parent, under the first key of a ring.
func Encrypt(parent Store, ring snapshotkey.Ring) *Encrypted { return &Encrypted{parent, ring} }

// KeyID names the key that Put uses.
func (e *Encrypted) KeyID() snapshotkey.ID { return e.ring[0].ID }

// Unauthenticated returns the store beneath, for reading blobs that were written without encryption.
func (e *Encrypted) Unauthenticated() Store { return e.parent }

// Put implements Store.
func (e *Encrypted) Put(ctx context.Context, key string, content io.Reader, size int64) error {
	envelope, err := newEnvelope(e.ring[0], key)
	if err != nil {
		return err
	}
	content, size = envelope.encrypt(content, size)
	return e.parent.Put(ctx, key, content, size)
}

// Open implements Store.
func (e *Encrypted) Open(ctx context.Context, key string, r Range) (io.ReadCloser, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	d := &decrypter{key: key, left: cmp.Or(r.Length, math.MaxInt64), buffer: make([]byte, sealedSegmentBytes)}
	offset := min(r.Offset, maxOffset)
	d.index, d.skip = offset/segmentBytes, offset%segmentBytes
	var segments Range
	if segments.Offset = segmentOffset(d.index); r.Length > 0 {
		segments.Length = segmentOffset((offset+min(r.Length, maxOffset)-1)/segmentBytes+1) - segments.Offset
	}

	first := Range{Length: headerBytes}
	if d.index == 0 && segments.Length == 0 {
		first = Range{}
	} else if d.index == 0 {
		first.Length += segments.Length
	}
	var err error
	if d.envelope, d.body, err = e.openHeader(ctx, key, first); err != nil {
		return nil, err
	}
	if d.index > 0 {
		d.body.Close()
		if err := e.openSegments(ctx, d, segments); err != nil {
			return nil, err
		}
	}
	return readCloser{&segmentReader{next: d.next}, d.body}, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// openHeader takes a range from the blob's start, and returns what follows the header in it.
func (e *Encrypted) openHeader(ctx context.Context, key string, r Range) (opened envelope, rest io.ReadCloser, err error) {
	if rest, err = e.parent.Open(ctx, key, r); err != nil {
		return envelope{}, nil, err
	}
	header := make([]byte, headerBytes)
	n, err := readUpTo(rest, header)
	if err == nil {
		opened, err = parseEnvelope(header[:n], e.ring, key)
	}
	if err != nil {
		return envelope{}, nil, errors.Join(fmt.Errorf("%s: %w", key, err), rest.Close())
	}
	return opened, rest, nil
}

// openSegments gives d its segments. If they lie past the blob's end, it gives d the last segment to verify and skip,
// because only that proves the blob to be so short.
func (e *Encrypted) openSegments(ctx context.Context, d *decrypter, segments Range) error {
	body, err := e.parent.Open(ctx, d.key, segments)
	if err != nil {
		return err
	}
	peeker := bufio.NewReader(body)
	if _, err = peeker.Peek(1); err == nil {
		d.body = readCloser{peeker, body}
		return nil
	}
	if body.Close(); !errors.Is(err, io.EOF) {
		return err
	}
	info, err := e.parent.Stat(ctx, d.key)
	if err != nil {
		return err
	}
	d.index, d.skip = lastSegment(info.Size), segmentBytes
	d.body, err = e.parent.Open(ctx, d.key, Range{Offset: segmentOffset(d.index), Length: sealedSegmentBytes - 1})
	return err
}

// Stat implements Store.
func (e *Encrypted) Stat(ctx context.Context, key string) (Info, error) {
	info, err := e.parent.Stat(ctx, key)
	info.Size = contentSize(info.Size)
	return info, err
}

// List implements Store.
func (e *Encrypted) List(ctx context.Context, dir string, limit int) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		for info, err := range e.parent.List(ctx, dir, limit) {
			if info.Size = contentSize(info.Size); !yield(info, err) {
				return
			}
		}
	}
}

// Delete implements Store, whatever key the blob is under.
func (e *Encrypted) Delete(ctx context.Context, key string) error { return e.parent.Delete(ctx, key) }

// KeepingUnreadable returns the same store, except that its Delete reads the blob's header first, and fails with ErrWrongKey
// or ErrNewerFormat.
func (e *Encrypted) KeepingUnreadable() Store { return keeping{e} }

type keeping struct{ *Encrypted }

func (k keeping) Delete(ctx context.Context, key string) error {
	_, rest, err := k.openHeader(ctx, key, Range{Length: headerBytes})
	if err == nil {
		rest.Close()
	} else if !errors.Is(err, ErrDamaged) {
		return ignoreNotFound(err)
	}
	return k.Encrypted.Delete(ctx, key)
}
