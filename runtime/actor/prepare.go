package actor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/image"
	"github.com/sluice-dev/sluice/runtime/runsc"
	"github.com/sluice-dev/sluice/snapshot"
)

// prepare makes the sandbox's directory, root file systems, specs, identity files and network.
func (a *Actor) prepare(ctx context.Context, from origin) error {
	if err := a.opts.Identity.Validate(); err != nil {
		return err
	}
	images, err := a.pullImages(ctx, from)
	if err != nil {
		return err
	}
	if a.dir, err = newWorkDir(a.host.Dir); err != nil {
		return err
	}
	a.undo.Push(func() error {
		// The directory is how a later process finds a sandbox that would not die, so it goes only once that has.
		if a.sandbox != nil {
			if err := a.sandbox.Destroy(); err != nil {
				return err
			}
		}
		return a.host.removeWorkDir(a.dir)
	})

	files := make(chan error, 1)
	go func() { files <- a.prepareFiles(from, images) }()
	if a.network, err = netns.NewPair(a.dir.runtime()); err == nil {
		a.undo.Push(a.network.Close)
	}
	return cmp.Or(<-files, err)
}

func (a *Actor) prepareFiles(from origin, images []*image.Image) (err error) {
	for i, img := range images {
		c := &container{}
		if from.snapshot != nil {
			c.Container = from.snapshot.Manifest.Containers[i]
		} else if c.Container, err = plan(from.workload, i, img); err != nil {
			return &Failure{Reason: ContainerExited, Message: fmt.Sprintf("container %q cannot start: %v", from.workload.Containers[i].Name, err)}
		}
		if c.rootFS, err = mountRootFS(a.dir.runtime("rootfs", strconv.Itoa(i)), img.RootFS, c.Spec.Process.Cwd); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		a.containers = append(a.containers, c)
	}
	identity := a.opts.Identity
	if from.snapshot != nil {
		identity = identity.keeping(from.snapshot.Manifest.Params)
		if a.artifacts, err = a.host.Snapshots.HoldArtifacts(from.snapshot, a.dir.path); err != nil {
			return &Failure{Reason: RestoreFailed, Message: err.Error()}
		}
	}
	a.params = slices.Sorted(maps.Keys(identity.Params))
	return identity.write(a.dir.runtime(sourceGuest))
}

func (a *Actor) pullImages(ctx context.Context, from origin) ([]*image.Image, error) {
	var references []string
	for _, c := range from.workload.Containers {
		references = append(references, c.Image)
	}
	if from.snapshot != nil {
		for _, c := range from.snapshot.Manifest.Containers {
			references = append(references, c.Image)
		}
	}
	var images []*image.Image
	for _, reference := range references {
		img, err := a.host.Images.Pull(ctx, reference, a.opts.Pull)
		if err != nil {
			return nil, &Failure{Reason: ImagePullFailed, Message: err.Error()}
		}
		a.undo.Push(func() error {
			img.Release()
			return nil
		})
		images = append(images, img)
	}
	return images, nil
}

// bindToHost fills in what differs between the sandboxes that run one container.
func (a *Actor) bindToHost(c *container, stdio runsc.Stdio) runsc.Container {
	spec, linux := c.Spec, *c.Spec.Linux
	spec.Linux, spec.Root, spec.Mounts = &linux, &specs.Root{Path: c.rootFS}, slices.Clone(spec.Mounts)
	network := specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: a.network.Inner.Path()}
	linux.Namespaces = append(slices.Clone(linux.Namespaces), network)
	for i := range spec.Mounts {
		mount := &spec.Mounts[i]
		switch place, name, _ := strings.Cut(mount.Source, "/"); {
		case place == sourceGuest:
			mount.Source = a.dir.runtime(sourceGuest)
		case place == sourceTrust:
			mount.Source = filepath.Join(a.host.TrustDir, name)
		case place == sourceArtifacts && a.artifacts != nil:
			mount.Source = filepath.Join(a.artifacts.Dir, name)
		}
	}
	overlay := fmt.Sprintf("--overlay2=root:dir=%s,size=%d", a.dir.path, c.DiskBytes)
	return runsc.Container{Name: c.Name, Spec: spec, Flags: append(slices.Clone(c.Flags), overlay), Stdio: stdio}
}

// loadSnapshot returns a snapshot that is whole and that this machine can restore.
func (h *Host) loadSnapshot(ctx context.Context, name string) (*snapshot.Snapshot, error) {
	snap, err := h.Snapshots.Load(ctx, name)
	if err != nil {
		return nil, err
	}
	build, err := h.Runsc.Build()
	if err == nil {
		err = snap.Manifest.CheckHost(build.Version, build.CPUFeatures)
	}
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", name, err)
	}
	return snap, nil
}
