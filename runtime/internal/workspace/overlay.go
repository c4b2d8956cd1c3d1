package workspace

import (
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
	// overlayfs makes a directory as it mounts, and would come up read-only on a full volume.
	err := own.Limit(math.MaxInt64)
	if err == nil {
		err = overlay.Mount(target, dirs[0], filepath.Join(filepath.Dir(dirs[0]), workDir), slices.Concat(dirs[1:], below)...)
	}
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	return errors.Join(err, w.limit(container))
}
