package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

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

// maxLayers is Docker's limit. A sandbox's root names them all, and a few of its own, in one page of mount options.
const maxLayers = 127

// unpack builds an image's root file system in scratch and moves it into the store once it is verified and on disk.
func (s *Store) unpack(ctx context.Context, c *content, scratch string, meter *meter) error {
	switch {
	case s.hasRoot(c.id):
		// An ID only shows that the source of this new reference has a copy of the configuration.
		read, err := s.readLayers(ctx, c, scratch, meter, func(layer) bool { return false }, nil)
		s.recordOrigins(c, read)
		return err
	case len(c.layers) == 0 || len(c.layers) > maxLayers || !canHoldLayers(scratch):
		return s.unpackFlat(ctx, c, scratch, meter)
	}
	return s.unpackShared(ctx, c, scratch, meter)
}

// unpackFlat applies all the layers to one directory, which shares nothing.
func (s *Store) unpackFlat(ctx context.Context, c *content, scratch string, meter *meter) error {
	root := filepath.Join(scratch, "root")
	if err := makeRoot(root); err != nil {
		return err
	}
	_, err := s.readLayers(ctx, c, scratch, meter, func(layer) bool { return true }, func(_ layer, room *budget, scanned scan, stream io.Reader) error {
		return (&layerWriter{root: root, room: room}).apply(ctx, scanned, stream)
	})
	if err == nil {
		err = syncFileSystem(scratch)
	}
	if err != nil {
		return err
	}
	return s.keepRoot(c.id, root, []string{root})
}

// unpackShared adds the layers that the store lacks, and records the root as a list of layers.
func (s *Store) unpackShared(ctx context.Context, c *content, scratch string, meter *meter) error {
	var record uses
	for _, l := range slices.Backward(c.layers) {
		record.Layers = append(record.Layers, l.chain)
	}
	if err := s.holdLayers(ctx, c.id, record, scratch); err != nil {
		return err
	}
	stored, missing := make([]*storedLayer, len(c.layers)), make([]bool, len(c.layers))
	for i, l := range c.layers {
		stored[i] = openLayer(ctx, s.layerPath(l.chain))
		missing[i] = stored[i] == nil
	}
	var below stack
	isMissing := func(l layer) bool { return missing[l.position] }
	read, err := s.readLayers(ctx, c, scratch, meter, isMissing, func(l layer, room *budget, scanned scan, stream io.Reader) (err error) {
		for _, lower := range stored[len(below.dirs):l.position] {
			below.push(lower)
		}
		stored[l.position], err = below.unpackLayer(ctx, filepath.Join(scratch, l.chain), room, scanned, stream)
		return err
	})
	if err != nil {
		return err
	}
	// A process with higher limits may have stored the layers.
	if err := blameLayer(ctx, s.limits.check(stored[len(stored)-1].Used)); err != nil {
		return err
	}
	if err := syncFileSystem(scratch); err != nil {
		return err
	}
	for i, l := range c.layers {
		if missing[i] {
			if err := s.publishLayer(ctx, l.chain, stored[i].dir); err != nil {
				return err
			}
		}
	}
	s.recordOrigins(c, read)
	root := filepath.Join(scratch, "root")
	if err := writeRecord(scratch, root, record); err != nil {
		return err
	}
	return s.keepRoot(c.id, root, s.filesOfLayers(record))
}

// readLayers verifies, from the lowest up, the layers that are missing or that the source has yet to show that it holds,
// and returns them. It gives write the tar stream of each that is missing.
func (s *Store) readLayers(ctx context.Context, c *content, scratch string, meter *meter, missing func(layer) bool,
	write func(layer, *budget, scan, io.Reader) error,
) ([]layer, error) {
	unread := slices.DeleteFunc(slices.Clone(c.layers), func(l layer) bool { return !missing(l) && s.canSupply(ctx, c, l) })
	room := &budget{limits: s.limits, disk: diskspace.Disk(s.dir)}
	meter.start(unread)
	ctx, cancel := context.WithCancel(ctx)
	layers, onRead := unread, func(n int) { meter.add(int64(n), 0) }
	if c.remote() {
		var stop func()
		layers, stop = prefetch(ctx, layers, scratch, room.disk, meter)
		defer stop()
		onRead = func(int) {} // The download has counted these bytes.
	}
	nextScan, awaitScans := scanAhead(ctx, layers, missing, s.limits)
	defer awaitScans()
	defer cancel() // It also ends the download that a scan may be waiting for.
	for i, l := range layers {
		scanned, err := nextScan()
		if err == nil {
			err = readLayer(ctx, l, room, onRead, func(stream io.Reader) error {
				if !missing(l) {
					return nil
				}
				return write(l, room, scanned, stream)
			})
		}
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", l.position+1, len(c.layers), err)
		}
		// The download of a layer that fails stays, so that it counts towards the room that the image needs.
		if err := os.RemoveAll(downloadPath(scratch, i)); err != nil {
			return nil, err
		}
		meter.add(0, 1)
	}
	return unread, nil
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
