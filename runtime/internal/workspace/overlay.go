package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sluice-dev/sluice/runtime/internal/overlay"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
)

// MountRoot mounts a container's root file system on target: its files, over the directories below, of which the first is
// the highest. The volumes are mounted in scratch. The caller unmounts both before it releases the workspace.
func (w *Workspace) MountRoot(container int, target, scratch string, below ...string) error {
	if err := w.Mount(); err != nil {
		return err
	}
	own := w.volumes[container]
	volumes := []*volume.Volume{own}
	for _, t := range slices.Backward(w.record.Containers[container].Workspace.Layers) {
		l, err := w.store.mountedLayer(t)
		if err != nil {
			return err
		}
		volumes = append(volumes, l.volume)
	}
	var dirs []string
	for i, v := range volumes {
		dir := filepath.Join(scratch, "volume-"+strconv.Itoa(i))
		if err := errors.Join(os.Mkdir(dir, 0o700), v.MountAt(dir)); err != nil {
			return fmt.Errorf("mount the actor's files: %w", err)
		}
		dirs = append(dirs, filepath.Join(dir, upperDir))
	}
	err := withRoom(own, func() error {
		return overlay.Mount(target, dirs[0], filepath.Join(filepath.Dir(dirs[0]), workDir), slices.Concat(dirs[1:], below)...)
	})
	w.Flush()
	w.change(func() { err = errors.Join(err, w.limit(container)) })
	return err
}

// heldInodes is how many empty files a volume has beside its layer, to give up when overlayfs needs their inodes.
const heldInodes = 8

func holdInodes(v *volume.Volume) (err error) {
	for i := range heldInodes {
		err = errors.Join(err, os.WriteFile(v.Path("held-"+strconv.Itoa(i)), nil, 0o600))
	}
	return err
}

// withRoom calls mount while even a full volume has room for the files that overlayfs makes as it mounts. It leaves the
// volume with no limit on its bytes.
func withRoom(v *volume.Volume, mount func() error) error {
	used, err := v.Usage()
	if err = cmp.Or(err, v.Limit(math.MaxInt64)); err != nil {
		return err
	}
	if used.MaxInodes-used.Inodes < heldInodes {
		for i := range heldInodes {
			_ = os.Remove(v.Path("held-" + strconv.Itoa(i))) // The mount reports a lack of room.
		}
		defer holdInodes(v) //nolint:errcheck // It takes back those that overlayfs has not kept.
	}
	return mount()
}
