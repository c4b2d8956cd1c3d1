package runsc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/netns"
)

// pinnedVersion is the build whose private restore calls this package speaks. Any other is left to make them itself.
const pinnedVersion = "sluice-v0.0.0-20261203234649-79e94b173005"

// empty is a booted sandbox that waits for a checkpoint.
type empty struct {
	bundle string
	// direct means that it has its network, and is restored over its control socket.
	direct bool
	// nextRoot is set by ReplaceRoot.
	nextRoot string
}

// Create does the part of a restore that needs no checkpoint: it boots gVisor for the root container and gives it the
// network. It runs at low priority, which the sandbox keeps until Prioritize.
func (s *Sandbox) Create(root Container, network *netns.Pair) error {
	build, err := s.binary.Build()
	if err == nil {
		err = s.place()
	}
	if err != nil {
		return err
	}
	bundle, err := s.writeBundle(0, withLowPriority(root))
	if err != nil {
		return err
	}
	args := slices.Concat(root.Flags, []string{"create", "--bundle=" + bundle, s.containerID(0)})
	if err := cmp.Or(s.run(s.Timeout(), root.Stdio, args...), s.track(0)); err != nil {
		return &StartError{root.Name, err}
	}
	s.empty = &empty{bundle: bundle, direct: build.Version == pinnedVersion}
	if !s.empty.direct {
		return nil
	}
	link, err := network.Surrender()
	if err != nil {
		return err
	}
	defer link.Socket.Close()
	if err := order(s, s.Timeout(), "SetNetworkArgs", networkArgsOf(link), link.Socket); err != nil {
		return err
	}
	return s.markRunning()
}

func withLowPriority(c Container) Container {
	linux, resources, cpu := *c.Spec.Linux, specs.LinuxResources{}, specs.LinuxCPU{}
	if linux.Resources != nil {
		resources = *linux.Resources
	}
	if resources.CPU != nil {
		cpu = *resources.CPU
	}
	cpu.Shares, resources.CPU, linux.Resources, c.Spec.Linux = new(uint64(100)), &cpu, &resources, &linux
	return c
}

// Prioritize gives a sandbox from Create the same share of the processors as any other.
func (s *Sandbox) Prioritize() { s.cgroup().weigh(normalWeight) }

// Alive reports whether gVisor's process is still there, after Create.
func (s *Sandbox) Alive() bool {
	select {
	case <-s.sentry.gone:
		return false
	case <-s.exited:
		return false
	default:
		return true
	}
}

func (s *Sandbox) restoreRoot(root Container, image string) (err error) {
	if s.empty.direct {
		// Until now the sandbox had no quota, since none of the workload's code was in it.
		err = errors.Join(s.load(image), s.cgroup().limitCPU(root.Spec))
	} else {
		args := []string{"restore", "--image-path=" + image, "--detach", "--bundle=" + s.empty.bundle, s.containerID(0)}
		err = s.run(s.imageDeadline(), Stdio{}, slices.Concat(root.Flags, args)...)
	}
	if err == nil {
		s.started++
	}
	return err
}

// load hands gVisor a checkpoint's files, in the order that it expects them.
func (s *Sandbox) load(image string) error {
	var files []*os.File
	for _, name := range []string{"checkpoint.img", "pages_meta.img", "pages.img"} {
		file, err := os.Open(filepath.Join(image, name))
		if err != nil {
			return fmt.Errorf("open the checkpoint: %w", err)
		}
		defer file.Close()
		files = append(files, file)
	}
	return order(s, s.imageDeadline(), "Restore", struct{ HavePagesFile, Background bool }{true, true}, files...)
}
