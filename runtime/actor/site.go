package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/image"
	"github.com/sluice-dev/sluice/runtime/runsc"
	"github.com/sluice-dev/sluice/snapshot"
)

// Head says how much of a sandbox had been made ahead of time.
type Head string

// The head starts, from least to most.
const (
	// NoHead is a sandbox of which nothing, or only the network, was ready.
	NoHead Head = "None"
	// EmptySandbox had booted gVisor, and waited for a snapshot.
	EmptySandbox Head = "EmptySandbox"
	// Spare had been restored and frozen.
	Spare Head = "Spare"
)

// site is what one sandbox occupies on the host. Nothing in it says whose it is, so it can be made ahead of time. It
// has one owner at a time: the stock, and then an actor.
type site struct {
	host *Host
	undo undo.Stack
	head Head

	images  []*image.Image
	dir     *workDir
	network *netns.Pair
	// held are the gateway's listeners while nobody serves them. Connections and lookups wait there.
	held       netns.Listeners
	containers []*container
	// trustDir is the bundle with the containers' root.
	trustDir  string
	artifacts *snapshot.Artifacts
	runsc     *runsc.Binary
	streams   *streams
	sandbox   *runsc.Sandbox
}

type container struct {
	snapshot.Container
	rootFS string
	tail   tail
	// probeConn is the connection that the hook left for the first probe, or nil.
	probeConn net.Conn
}

func (h *Host) newSite() *site {
	s := &site{host: h, head: NoHead}
	s.undo.Push(func() error {
		for _, img := range s.images {
			img.Release()
		}
		return nil
	})
	return s
}

// occupy takes a directory, and removes it in the end.
func (s *site) occupy(dir *workDir) {
	s.dir = dir
	s.undo.Push(func() error {
		// The directory is how a later process finds a sandbox that would not die, so it goes only once that has.
		if s.sandbox != nil {
			if err := s.sandbox.Destroy(); err != nil {
				return err
			}
		}
		crash.At(crash.Destroyed)
		if store := s.host.Snapshots; store != nil {
			// A hold that cannot be read ends with its file, and the store collects the artifacts when it is next opened.
			if _, err := store.ArtifactsOf(s.dir.path); err != nil {
				return s.dir.remove()
			}
		}
		return s.host.removeWorkDir(s.dir)
	})
}

// lay makes the directory and the network, unless the site has them, and calls meanwhile once there is a directory.
func (s *site) lay(meanwhile func() error) error {
	if s.dir != nil {
		return meanwhile()
	}
	dir, err := newWorkDir(s.host.Dir)
	if err != nil {
		return err
	}
	s.occupy(dir)
	other := make(chan error, 1)
	go func() { other <- meanwhile() }()
	if s.network, err = netns.BeginPair(s.dir.runtime()); err == nil {
		s.undo.Push(s.network.Close)
		err = s.listen()
	}
	return cmp.Or(<-other, err)
}

func (s *site) listen() (err error) {
	s.held, err = s.network.OpenEgress()
	s.undo.Push(func() error { return s.takeListeners().Close() })
	return err
}

func (s *site) takeListeners() netns.Listeners {
	held := s.held
	s.held = netns.Listeners{}
	return held
}

// furnish gives the site all that its containers need on the host, with these identity files.
func (s *site) furnish(ctx context.Context, from origin, pull image.PullOptions, identity Identity) error {
	for i, reference := range from.images() {
		if pull.MinUnpacker = image.Unpacker; from.snapshot != nil {
			pull.MinUnpacker = from.snapshot.Manifest.Containers[i].Unpacker
		}
		img, err := s.host.Images.Pull(ctx, reference, pull)
		if err != nil {
			return &Failure{Reason: ImagePullFailed, Message: err.Error()}
		}
		if img.RepairErr != nil {
			s.host.Logger.Warn("an older release unpacked this image and may have lost files, and it cannot be unpacked again", "error", img.RepairErr)
		}
		s.images = append(s.images, img)
	}
	s.runsc = from.runsc
	return s.lay(func() error {
		if err := s.mountContainers(from); err != nil {
			return err
		}
		return identity.write(s.dir.runtime(sourceGuest))
	})
}

func (s *site) mountContainers(from origin) (err error) {
	if s.trustDir, err = s.host.Gateway.Authority().Under(from.root).BundleLike(s.host.TrustDir); err != nil {
		return err
	}
	for i, img := range s.images {
		c := &container{}
		if from.snapshot != nil {
			c.Container = from.snapshot.Manifest.Containers[i]
		} else if c.Container, err = plan(from.workload, i, img); err != nil {
			return &Failure{Reason: ContainerExited, Message: fmt.Sprintf("container %q cannot start: %v", from.workload.Containers[i].Name, err)}
		}
		c.Spec.Mounts = withRoot(c.Spec.Mounts, from.root)
		if c.rootFS, err = mountRootFS(s.dir.runtime("rootfs", strconv.Itoa(i)), img.RootFS, c.Spec.Process.Cwd); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		if err := s.addFiles(c); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		if err := os.Mkdir(filepath.Join(s.dir.path, overlayName(i)), 0o700); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		c.Unpacker = img.Unpacker
		s.containers = append(s.containers, c)
	}
	if from.snapshot != nil {
		if s.artifacts, err = s.host.Snapshots.RetainArtifacts(from.snapshot, s.dir.path); err != nil {
			return &Failure{Reason: RestoreFailed, Message: err.Error()}
		}
	}
	return nil
}

// enclose gives a furnished site its streams, and a sandbox that has no process yet.
func (s *site) enclose(stdin bool) (err error) {
	if s.streams, err = openStreams(s.dir, s.containers, stdin); err != nil {
		return err
	}
	s.undo.Push(s.streams.drain)
	s.sandbox = s.runsc.NewSandbox(s.dir.id, s.dir.runtime(), s.host.group)
	s.undo.Push(s.sandbox.Destroy)
	return nil
}

// boot makes an empty sandbox for a snapshot and its descendants. It has no name, and reaches nothing.
func (s *site) boot(ctx context.Context, from origin, pull image.PullOptions) error {
	if err := s.furnish(ctx, from, pull, Identity{}.keeping(from.snapshot.Manifest.Params)); err != nil {
		return err
	}
	if err := s.enclose(false); err != nil {
		return err
	}
	s.head = EmptySandbox
	return s.sandbox.Create(s.bound()[0], s.network)
}

// freeze turns an empty sandbox into a spare.
func (s *site) freeze(ctx context.Context, snap *snapshot.Snapshot) error {
	crash.At(crash.EmptyBooted)
	if _, err := s.sandbox.Start(s.bound(), snap.ImageDir()); err != nil {
		return err
	}
	s.head = Spare
	s.warm(ctx)
	// The pages go on loading while it is paused.
	if err := s.sandbox.Pause(); err != nil {
		return err
	}
	if err := s.sandbox.WaitRestored(); err != nil || !s.sandbox.Alive() {
		return errors.Join(err, errExited)
	}
	return nil
}

// A warm-up is this many probes, unless they take longer than warmLimit, as one does that needs the network.
const (
	warmRounds = 3
	warmLimit  = 500 * time.Millisecond
)

// warm repeats the probes that connect. A restored process faults on each page that it touches, which makes its first
// answer several times slower than the next. To the workload these are the last probes before its snapshot.
func (s *site) warm(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, warmLimit)
	defer cancel()
	for range warmRounds {
		for _, c := range s.containers {
			if c.Readyz != nil && len(c.Readyz.Exec) == 0 {
				_ = readyz.Call(ctx, readyz.Check{Probe: *c.Readyz, Target: readyz.Target{Dial: s.dial}}) // Its claim will tell.
			}
		}
	}
}

func (s *site) dial(ctx context.Context, port uint16) (net.Conn, error) {
	return s.network.Dial(ctx, port)
}

// bound returns the containers with what differs between the sandboxes that run them.
func (s *site) bound() []runsc.Container {
	all := make([]runsc.Container, len(s.containers))
	for i, c := range s.containers {
		all[i] = s.bind(i, c)
	}
	all[0].Gate = s.network.AwaitRedirects
	return all
}

func (s *site) bind(index int, c *container) runsc.Container {
	spec, linux := c.Spec, *c.Spec.Linux
	spec.Linux, spec.Root, spec.Mounts = &linux, &specs.Root{Path: c.rootFS}, slices.Clone(spec.Mounts)
	network := specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: s.network.Inner.Path()}
	linux.Namespaces = append(slices.Clone(linux.Namespaces), network)
	for i := range spec.Mounts {
		mount := &spec.Mounts[i]
		switch place, name, _ := strings.Cut(mount.Source, "/"); {
		case place == sourceGuest:
			mount.Source = s.dir.runtime(sourceGuest)
		case place == sourceTrust:
			mount.Source = filepath.Join(s.trustDir, filepath.Base(name))
		case place == sourceArtifacts && s.artifacts != nil:
			mount.Source = filepath.Join(s.artifacts.Dir, name)
		}
	}
	overlay := fmt.Sprintf("--overlay2=root:dir=%s,size=%d", filepath.Join(s.dir.path, overlayName(index)), c.DiskBytes)
	return runsc.Container{Name: c.Name, Spec: spec, Flags: append(slices.Clone(c.Flags), overlay), Stdio: s.streams.given[index]}
}
