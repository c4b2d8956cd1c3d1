package image

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"iter"
	"os"
	"path/filepath"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/archive"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// archive.Apply has the rules for names, links and metadata, but it takes only a tar stream, and tar.Writer refuses some
// headers that tar.Reader accepts. So Apply reads placeholder headers, and its filter overwrites each with the real one.

// replayHooks are called in this order.
type replayHooks struct {
	// accept says whether to apply an entry.
	accept func(entry) (bool, error)
	// create gets the entry's path, whose directory exists and holds no link. It returns false to leave the entry to
	// archive.Apply, which gives a regular file no content.
	create func(e entry, path string) (created bool, _ error)
	// end is called after the last entry, and before archive.Apply sets the times of the directories.
	end func() error
}

// replay applies stored entries to root.
func replay(ctx context.Context, root string, entries iter.Seq2[entry, error], hooks replayHooks) error {
	block, err := placeholder(0)
	if err != nil {
		return err
	}
	next, stop := iter.Pull2(entries)
	defer stop()
	stream := &repeatedBlock{block: block}
	var current entry
	_, err = archive.Apply(ctx, root, stream, archive.WithFilter(func(header *tar.Header) (bool, error) {
		e, err, more := next()
		if err != nil {
			return false, err
		}
		if !more {
			stream.ended = true
			return false, hooks.end()
		}
		current, *header = e, *e.Header
		return hooks.accept(e)
	}), archive.WithConvertWhiteout(func(_ *tar.Header, path string) (bool, error) {
		created, err := hooks.create(current, path)
		return !created, err
	}))
	return err
}

// copyFile writes a regular file's entry at path, with the content of source.
func copyFile(ctx context.Context, disk diskspace.Disk, e entry, source, path string) error {
	if err := disk.Check(diskspace.Amount{Bytes: e.Size}); err != nil {
		return err
	}
	block, err := placeholder(e.Size)
	if err != nil {
		return err
	}
	content, err := os.OpenFile(source, os.O_RDONLY|syscall.O_NOATIME, 0) // Other roots show the time of access.
	if err != nil {
		return err
	}
	defer content.Close()
	stream := io.MultiReader(bytes.NewReader(block), disk.Reader(content))
	_, err = archive.Apply(ctx, filepath.Dir(path), stream, archive.WithFilter(func(header *tar.Header) (bool, error) {
		*header = *e.Header
		header.Name = filepath.Base(path)
		return true, nil
	}))
	return err
}

// placeholder returns the encoded header of a regular file.
func placeholder(size int64) ([]byte, error) {
	var block bytes.Buffer
	err := tar.NewWriter(&block).WriteHeader(&tar.Header{Name: "placeholder", Size: size, Format: tar.FormatGNU})
	return block.Bytes(), err
}

// repeatedBlock reads as one block over and over, until it is ended.
type repeatedBlock struct {
	block  []byte
	offset int
	ended  bool
}

func (r *repeatedBlock) Read(p []byte) (int, error) {
	if r.ended {
		return 0, io.EOF
	}
	n := copy(p, r.block[r.offset:])
	r.offset = (r.offset + n) % len(r.block)
	return n, nil
}
