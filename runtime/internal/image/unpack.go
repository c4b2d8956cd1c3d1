package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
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
	if exists(s.rootPath(c.id, Unpacker)) {
		return s.verifySource(ctx, c, scratch, meter)
	}
	if err := s.holdLayers(ctx, c, scratch); err != nil {
		return err
	}
	stored := map[string]*storedLayer{}
	for _, l := range c.layers {
		if name := layerName(l); stored[name] == nil {
			stored[name] = openLayer(ctx, s.layerPath(name))
		}
	}
	var extracted []string
	unread := s.unreadLayers(ctx, c, func(l layer) bool { return stored[layerName(l)] == nil })
	err := s.readLayers(ctx, c, unread, scratch, meter, func(l layer, room *budget, stream io.Reader) (err error) {
		if name := layerName(l); stored[name] == nil {
			stored[name], err = extractLayer(ctx, filepath.Join(scratch, name), room, stream)
			extracted = append(extracted, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	root := filepath.Join(scratch, "root")
	if err := s.buildRoot(ctx, c, root, stored, extracted); err != nil {
		return err
	}
	for _, l := range unread {
		s.recordOrigin(c, l)
	}
	return s.keepRoot(root, c.id)
}

// buildRoot assembles a root, puts it on disk, and publishes the layers that were extracted for it.
func (s *Store) buildRoot(ctx context.Context, c *content, root string, stored map[string]*storedLayer, extracted []string) error {
	var stack []*storedLayer
	for _, l := range c.layers {
		stack = append(stack, stored[layerName(l)])
	}
	if err := assemble(ctx, root, stack, s.limits, diskspace.Disk(s.dir)); err != nil {
		return err
	}
	if err := syncFileSystem(root); err != nil {
		return err
	}
	anyLost := false
	for _, name := range extracted {
		lost, err := s.publishLayer(ctx, name, stored[name])
		if err != nil {
			return err
		}
		anyLost = anyLost || lost
	}
	if anyLost { // The root's links would keep a second copy of that layer on disk.
		return s.buildRoot(ctx, c, root, stored, nil)
	}
	return nil
}

// verifySource checks that the source of a new reference to a stored root holds its layers. An ID only shows that the
// source has a copy of the configuration.
func (s *Store) verifySource(ctx context.Context, c *content, scratch string, meter *meter) error {
	unread := s.unreadLayers(ctx, c, func(layer) bool { return false })
	if err := s.readLayers(ctx, c, unread, scratch, meter, func(layer, *budget, io.Reader) error { return nil }); err != nil {
		return err
	}
	for _, l := range unread {
		s.recordOrigin(c, l)
	}
	return nil
}

// unreadLayers returns, once each, the layers that are missing or that the source has yet to show that it holds.
func (s *Store) unreadLayers(ctx context.Context, c *content, missing func(layer) bool) (unread []layer) {
	seen := map[v1.Hash]bool{}
	for _, l := range c.layers {
		if !seen[l.diffID] && (missing(l) || !s.canSupply(ctx, c, l)) {
			unread = append(unread, l)
		}
		seen[l.diffID] = true
	}
	return unread
}

// readLayers gives read the tar stream of each of these layers of c in turn, and verifies it.
func (s *Store) readLayers(ctx context.Context, c *content, layers []layer, scratch string, meter *meter, read func(layer, *budget, io.Reader) error) error {
	room := &budget{limits: s.limits, disk: diskspace.Disk(s.dir)}
	meter.start(layers)
	onRead := func(n int) { meter.add(int64(n), 0) }
	if c.remote() {
		var stop func()
		layers, stop = prefetch(ctx, layers, scratch, room.disk, meter)
		defer stop()
		onRead = func(int) {} // The download has counted these bytes.
	}
	for i, l := range layers {
		if err := readLayer(ctx, l, room, onRead, func(stream io.Reader) error { return read(l, room, stream) }); err != nil {
			position := slices.IndexFunc(c.layers, func(other layer) bool { return other.diffID == l.diffID })
			return fmt.Errorf("layer %d of %d: %w", position+1, len(c.layers), err)
		}
		// The download of a layer that fails stays, so that it counts towards the room that the image needs.
		if err := os.RemoveAll(downloadPath(scratch, i)); err != nil {
			return err
		}
		meter.add(0, 1)
	}
	return nil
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

// syncFileSystem flushes a whole tree at once, where an fsync for each of its files would take minutes.
func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
