package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/decompress"
	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

// tryUnpack is unpack, unless that has failed before and neither the source nor the room on the disk has changed since.
func (s *Store) tryUnpack(ctx context.Context, pinned string, c *content, scratch string, meter *meter) error {
	key := pinned + " " + c.stamp
	if err := s.failures.Check(key, diskspace.Disk(s.dir)); err != nil {
		return err
	}
	err := s.unpack(ctx, c, scratch, meter)
	s.failures.Record(key, scratch, err, errors.As(err, new(badLayerError)))
	return err
}

// unpack builds an image's root file system in scratch and moves it into the store once it is verified and on disk.
func (s *Store) unpack(ctx context.Context, c *content, scratch string, meter *meter) error {
	root := filepath.Join(scratch, "root")
	room := &budget{limits: s.limits, disk: diskspace.Disk(s.dir), root: root}
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(root, 0o755); err != nil { // Whatever the umask is.
		return err
	}
	meter.start(c.layers)
	ctx, cancel := context.WithCancel(ctx)
	layers, onRead := c.layers, func(n int) { meter.add(int64(n), 0) }
	if c.remote {
		var stop func()
		layers, stop = prefetch(ctx, c.layers, scratch, room.disk, meter)
		defer stop()
		onRead = func(int) {} // The download has counted these bytes.
	}
	nextRemovals, awaitScan := scanAhead(ctx, layers, s.limits)
	defer awaitScan()
	defer cancel() // It also ends the download that the scan may be waiting for.
	for i, l := range layers {
		removals, err := nextRemovals()
		if err == nil {
			err = readLayer(ctx, l, room, onRead, func(stream io.Reader) error { return applyLayer(ctx, room, removals, stream) })
		}
		if err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
		// The download of a layer that fails stays, so that it counts towards the room that the image needs.
		if err := os.RemoveAll(downloadPath(scratch, i)); err != nil {
			return err
		}
		meter.add(0, 1)
	}
	if err := syncFileSystem(scratch); err != nil {
		return err
	}
	return s.keepRoot(root, c.id)
}

// readLayer gives read a layer's tar stream, and then checks that against its digest.
func readLayer(ctx context.Context, l layer, room *budget, onRead func(n int), read func(io.Reader) error) (err error) {
	blob, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer blob.Close()
	defer func() { err = blameLayer(ctx, err) }()
	stream, err := decompress.Reader(observedReader{blob, func(n int) error {
		onRead(n)
		return ctx.Err()
	}})
	if err != nil {
		return err
	}
	defer stream.Close()
	verified := oci.Verify(room.meter(stream), l.diffID)
	if err := read(verified); err != nil {
		return err
	}
	// The digest is checked at the end of the stream, which lies beyond the end of the archive.
	_, err = io.Copy(io.Discard, verified)
	return err
}

func applyLayer(ctx context.Context, room *budget, removals []removal, stream io.Reader) error {
	for _, r := range removals {
		if err := cmp.Or(ctx.Err(), r.apply(room.root)); err != nil {
			return err
		}
	}
	var marked []string
	_, err := archive.Apply(ctx, room.root, room.disk.Reader(stream), archive.WithFilter(func(header *tar.Header) (bool, error) {
		name, marker, err := entryName(header)
		if err == nil {
			err = room.admit(header)
		}
		if marker {
			marked = append(marked, filepath.Dir(name))
		}
		if marker || err != nil {
			return false, err
		}
		return true, applyRootEntry(room.root, header)
	}))
	for _, dir := range marked {
		if err == nil {
			err = makeMarkedDirectory(room.root, dir)
		}
	}
	return err
}

// applyRootEntry gives the root directory the owner and mode of its own entry, which archive.Apply passes over.
func applyRootEntry(root string, header *tar.Header) error {
	if header.Typeflag != tar.TypeDir || header.Name != "." && header.Name != "/" {
		return nil
	}
	if err := os.Chown(root, header.Uid, header.Gid); err != nil {
		return err
	}
	return os.Chmod(root, header.FileInfo().Mode())
}

// syncFileSystem flushes a whole tree at once, where an fsync for each of its files would take minutes.
func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
