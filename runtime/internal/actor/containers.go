package actor

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/truststore"
	"github.com/sluice-dev/sluice/snapshot"
)

// container is one container of a sandbox. Its tail has a lock, probeConn belongs to whoever runs its hook and then its
// probe, and the rest does not change once it has been launched.
type container struct {
	snapshot.Container
	rootFS string
	// stores is nil in a sandbox that was adopted.
	stores *truststore.Stores
	tail   tail
	// probeConn is the connection that the hook left for the first probe, or nil.
	probeConn net.Conn
}

// rootFSOf returns where a container's root is mounted, also in a sandbox that was adopted.
func (s *sandbox) rootFSOf(index int) string {
	return s.dir.runtime("rootfs", strconv.Itoa(index), "root")
}

func (s *sandbox) mountContainers(from source, confined bool) (err error) {
	if s.trustDir, err = s.host.Gateway.Authority().Under(from.root).BundleLike(s.host.TrustDir); err != nil {
		return err
	}
	anchors, err := s.shareAnchors()
	if err != nil {
		return err
	}
	for i, img := range s.images {
		c := &container{}
		if from.recorded != nil {
			c.Container = from.recorded[i]
		} else if c.Container, err = plan(from.workload, i, img); err != nil {
			return &Failure{Reason: ContainerExited, Message: fmt.Sprintf("container %q cannot start: %v", from.workload.Containers[i].Name, err)}
		}
		if c.Workspace != nil || from.snapshot == nil && from.files != nil {
			// The sandbox's workspace knows which files it has.
			c.Workspace = &snapshot.Workspace{}
		}
		c.Spec.Mounts = withRoot(c.Spec.Mounts, from.root)
		if c.rootFS, err = mountRootFS(s.rootFSOf(i), img.Layers, c.Spec.Process.Cwd); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		if err := s.addFiles(c); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		s.installAnchors(c, anchors)
		if c.Workspace != nil {
			// They would otherwise be made among the container's own files.
			err = makeMountPoints(c.rootFS, c.Spec)
		} else {
			err = os.Mkdir(filepath.Join(s.dir.path, overlayName(i)), 0o700)
		}
		if err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
		c.Unpacker, c.Confined = img.Unpacker, confined
		s.containers = append(s.containers, c)
	}
	if from.snapshot != nil && !s.hasInit() {
		if err := s.provideInit(); err != nil {
			return err
		}
	}
	if from.snapshot != nil {
		if s.artifacts, err = s.host.Snapshots.RetainArtifacts(from.snapshot, s.dir.path); err != nil {
			return &Failure{Reason: RestoreFailed, Message: err.Error()}
		}
	}
	return nil
}

// runscContainers returns the containers with what differs between the sandboxes that run them.
func (s *sandbox) runscContainers() []runsc.Container {
	all := make([]runsc.Container, len(s.containers))
	for i, c := range s.containers {
		all[i] = s.bind(i, c)
		all[i].Spec.Process = cmp.Or(c.Init, c.Spec.Process)
	}
	return all
}

func (s *sandbox) bind(index int, c *container) runsc.Container {
	spec, linux := c.Spec, *c.Spec.Linux
	if s.rescue {
		spec.Mounts = s.rescueMounts(spec.Mounts)
	}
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
	files := workspaceFlags
	if c.Workspace == nil {
		files = []string{fmt.Sprintf("--overlay2=root:dir=%s,size=%d", filepath.Join(s.dir.path, overlayName(index)), c.DiskBytes)}
	}
	return runsc.Container{Name: c.Name, Spec: spec, Flags: slices.Concat(c.Flags, files), Stdio: s.streams.given[index]}
}

var workspaceFlags = []string{
	"--overlay2=none",
	// The host's numbers change when files are written from a snapshot, and SQLite refuses to write to a database whose has.
	"--inode-numbers=virtual",
}

// containerRecords returns the containers as a snapshot and the record store them.
func (s *sandbox) containerRecords() []snapshot.Container {
	all := make([]snapshot.Container, len(s.containers))
	for i, c := range s.containers {
		all[i] = c.Container
	}
	return all
}

func (s *sandbox) containerIndex(name string) (int, error) {
	var names []string
	for _, c := range s.containers {
		names = append(names, c.Name)
	}
	if index := slices.Index(names, cmp.Or(name, names[0])); index >= 0 {
		return index, nil
	}
	return 0, fmt.Errorf("there is no container %q: the actor has %q", name, names)
}

func (s *sandbox) memoryLimit() int64 { return *s.containers[0].Spec.Linux.Resources.Memory.Limit }
