package image

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/sluice-dev/sluice/internal/reference"
)

// Unpacker is the version of the rules by which layers become a root file system. Version 0, the first release's, lost
// the files that came before a marker in their own layer. What it made stays until its image is removed, because
// snapshots rest on it.
const Unpacker = 1

// repairInterval spares a machine that cannot reach an image's source the wait at every start.
const repairInterval = time.Hour

// rootPath returns where an unpacker's result is. That may be a link to the same files from an older one.
func (s *Store) rootPath(id string, unpacker int) string {
	if unpacker > 0 {
		id += ".v" + strconv.Itoa(unpacker)
	}
	return filepath.Join(s.dir, rootsDir, id)
}

// failedRepairPath is an empty file with the time at which an image could not be unpacked again.
func (s *Store) failedRepairPath(id string) string {
	return filepath.Join(s.dir, rootsDir, id+".failed")
}

// readRoot returns the Image.Layers of a root, or an error that matches fs.ErrNotExist if any of them is missing.
func (s *Store) readRoot(id string, unpacker int) ([]string, error) {
	path := s.rootPath(id, unpacker)
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return []string{path}, err
	}
	record, err := readRecord[uses](path)
	layers := s.filesOfLayers(record)
	for _, dir := range layers {
		if err == nil {
			_, err = os.Stat(dir)
		}
	}
	return layers, err
}

func (s *Store) hasRoot(id string) bool {
	_, err := s.readRoot(id, Unpacker)
	return err == nil
}

// findRoot returns an image's oldest root file system that is no older than minUnpacker, or else an older one.
func (s *Store) findRoot(id string, minUnpacker int) (layers []string, unpacker int, err error) {
	order := []int{0, Unpacker}
	if minUnpacker > 0 {
		order = []int{Unpacker, 0}
	}
	for _, unpacker = range order {
		if layers, err = s.readRoot(id, unpacker); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return layers, unpacker, err
}

// repair replaces a leased image that is older than opts allow. If it cannot be unpacked again it serves as it is, since
// a pin must work from the cache after its source has gone.
func (s *Store) repair(ctx context.Context, old *Image, pinned reference.Reference, opts PullOptions, meter *meter) (*Image, error) {
	if old.Unpacker >= min(opts.MinUnpacker, Unpacker) {
		return old, nil
	}
	failed := s.failedRepairPath(old.id)
	if info, err := os.Stat(failed); err == nil && time.Since(info.ModTime()).Abs() < repairInterval {
		return old, nil
	}
	source := s.source(pinned, opts.Auth)
	var repaired *Image
	digest, err := source.resolve(ctx)
	if err == nil {
		repaired, err = s.install(ctx, source, pinned, digest, meter)
	}
	if err == nil || ctx.Err() != nil {
		old.Release()
		return repaired, err
	}
	_ = os.WriteFile(failed, nil, 0o600) // Without it, the next pull only tries sooner.
	old.RepairErr = s.failure(pinned.String(), err)
	return old, nil
}

// keepRoot moves a finished root, which shows these layers, into the store. Most come out as the older unpacker made them,
// and then take no room a second time.
func (s *Store) keepRoot(id, root string, layers []string) error {
	older, path := s.rootPath(id, 0), s.rootPath(id, Unpacker)
	_ = os.Remove(s.failedRepairPath(id))
	_ = os.Remove(path) // It may list layers that were lost.
	if before, err := describeTree(older); err == nil {
		image := &Image{Layers: layers}
		defer image.Release()
		merged, err := image.View()
		if err != nil {
			return err
		}
		if after, err := describeTree(merged); err == nil && maps.Equal(before, after) {
			return os.Symlink(filepath.Base(older), path)
		}
	}
	return os.Rename(root, path)
}

// fileFacts tells apart two files of one name that came from the same layers.
type fileFacts struct {
	mode           fs.FileMode
	uid, gid       uint32
	size, modified int64
	target         string
}

func describeTree(root string) (map[string]fileFacts, error) {
	tree := map[string]fileFacts{}
	return tree, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		owner := info.Sys().(*syscall.Stat_t)
		facts := fileFacts{mode: info.Mode(), uid: owner.Uid, gid: owner.Gid}
		switch info.Mode().Type() {
		case 0:
			facts.size, facts.modified = info.Size(), info.ModTime().UnixNano()
		case fs.ModeSymlink:
			facts.target, err = os.Readlink(path)
		}
		tree[path[len(root):]] = facts
		return err
	})
}
