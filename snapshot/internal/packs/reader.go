package packs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// Reader reads the chunks of one tree. It has the packs open, so it is not disturbed if their holder is released.
type Reader struct {
	pool          *Pool
	holder, scope string
	index         index
	// files are in the order of index.packs.
	files []*packFile
	// cancel ends the downloads of damaged packs.
	cancel context.CancelFunc
}

// packFile is an open pack, and its replacement if it has proved damaged.
type packFile struct {
	original    *os.File
	replacement atomic.Pointer[os.File]
	// replace tries only once, however many reads fail.
	replace func() error
}

// NewReader opens a tree's packs, which it repairs as Hold does. ctx bounds its downloads, also those of later reads.
func (p *Pool) NewReader(ctx context.Context, holder string, tree format.Tree) (*Reader, error) {
	// Under another scope no chunk would match its ID, and intact packs would be marked as damaged.
	for _, want := range tree.Packs {
		if tagOf(want.ID) != scopeTag(tree.Scope) {
			return nil, damage(want.ID, "is not of scope %q", tree.Scope)
		}
	}
	if err := p.Hold(ctx, "", holder, tree.Packs); err != nil {
		return nil, err
	}
	r := &Reader{pool: p, holder: holder, scope: tree.Scope}
	ctx, r.cancel = context.WithCancel(ctx)
	for _, want := range tree.Packs {
		if err := r.open(ctx, want); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

func (r *Reader) open(ctx context.Context, want format.Pack) (err error) {
	f, path := &packFile{}, heldPath(r.holder, want.ID)
	if f.original, err = openPack(path, want.ID); err != nil {
		return err
	}
	f.replace = sync.OnceValue(func() error {
		if err := r.pool.download(ctx, r.holder, want); err != nil {
			return err
		}
		file, err := openPack(path, want.ID)
		f.replacement.Store(file)
		return err
	})
	r.files = append(r.files, f)
	return r.use(f, want.ID, func(file *os.File) error {
		read, err := readPack(file, want.ID)
		if err == nil {
			r.index.add(read)
		}
		return err
	})
}

// use calls read with a pack's file, and again with a new one if it finds damage and there is another copy.
func (r *Reader) use(f *packFile, id string, read func(*os.File) error) error {
	if f.replacement.Load() == nil {
		err := r.pool.noteDamage(read(f.original), id, f.original)
		if !errors.Is(err, format.ErrDamaged) {
			return err
		}
		if failure := f.replace(); errors.Is(failure, format.ErrDamaged) {
			return err
		} else if failure != nil {
			// The damage may yet be repaired, as when the bucket is back, so the error is not format.ErrDamaged.
			return failure
		}
	}
	file := f.replacement.Load()
	return r.pool.noteDamage(read(file), id, file)
}

// Read returns a chunk, in buf if that is large enough. It returns format.ErrDamaged unless the tree has bytes that match
// the ID. It is safe for concurrent use.
func (r *Reader) Read(id format.ChunkID, buf []byte) (data []byte, err error) {
	stored := buffers.Get().(*[]byte)
	defer buffers.Put(stored)
	for at, i := range r.index.find(id) {
		p := r.index.packs[at]
		err = r.use(r.files[at], p.ID, func(file *os.File) (err error) {
			if *stored, err = p.stored(file, i, *stored); err == nil {
				data, err = decode(r.scope, id, *stored, buf)
			}
			return err
		})
		if err == nil {
			return data, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("%w: no pack of the tree has chunk %x", format.ErrDamaged, id)
	}
	return nil, fmt.Errorf("read a chunk: %w", err)
}

// Close closes the packs.
func (r *Reader) Close() (err error) {
	r.cancel()
	for _, f := range r.files {
		err = errors.Join(err, f.original.Close())
		if file := f.replacement.Load(); file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
