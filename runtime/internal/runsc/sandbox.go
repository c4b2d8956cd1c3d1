package runsc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Sandbox is one gVisor sandbox. Its containers are numbered from 0, the root, and the first to exit ends it.
//
// Start and Destroy are for one goroutine. The rest may be called from any once the containers have started.
type Sandbox struct {
	binary *Binary
	id     string
	// dir holds runsc's state and the bundles.
	dir string
	// group may be nil.
	group *Group
	// subtree holds the sandbox's cgroup, and is the top of the hierarchy as runsc sees it.
	subtree cgroup

	controlSocket string
	sentry        *hostProcess
	gofers        []*hostProcess
	started       int
	// root is the first container's spec, which has the limits.
	root specs.Spec
	// attached means that another process started the sandbox.
	attached bool
	// empty is nil unless Create has made the root.
	empty        *empty
	scratchCount atomic.Uint64

	oom                 oomKills
	pausedAt, resumedAt time.Time

	exitOnce sync.Once
	exit     Exit
	exited   chan struct{}

	mu         sync.Mutex
	filestores []filestore
}

// Container is what Start needs.
type Container struct {
	Name string
	// Spec is complete but for the cgroup and the annotations that tie it to the sandbox. Only the root's resources
	// have an effect on the host.
	Spec specs.Spec
	// Flags are runsc's global flags.
	Flags []string
	// Stdio is unused where Spec asks for a terminal.
	Stdio Stdio
}

// Exit says how a sandbox ended.
type Exit struct {
	// Container is the one that exited first.
	Container int
	// Code is 128 plus the signal's number where a signal ended it.
	Code int
	// Crashed is true when gVisor itself ended, and no container did.
	Crashed bool
	// Unseen is true when gVisor ended with no word, and as no child of this process. Code is then a guess.
	Unseen      bool
	OutOfMemory bool
}

// NewSandbox prepares a sandbox with no containers. All ids have the same length, because runsc matches by prefix.
// The group may be nil. The same arguments give a handle that can Destroy what a dead process left.
func (b *Binary) NewSandbox(id, dir string, group *Group) *Sandbox {
	s := &Sandbox{binary: b, id: id, dir: dir, group: group, exited: make(chan struct{})}
	recorded, _ := os.ReadFile(s.subtreeFile()) // Without it, the subtree is the top.
	s.subtree = cgroup(recorded)
	return s
}

// subtreeFile tells the next process, which may have been given another subtree, where the sandbox is. It lies beside
// dir, which may be a mount that is lost while the sandbox runs.
func (s *Sandbox) subtreeFile() string { return s.dir + ".cgroup" }

func (s *Sandbox) stateDir() string         { return filepath.Join(s.dir, "runsc") }
func (s *Sandbox) containerID(i int) string { return fmt.Sprintf("%s-%02d", s.id, i) }

func (s *Sandbox) cgroup() cgroup { return s.subtree.child(s.cgroupName()) }

// cgroupName is its path within the subtree.
func (s *Sandbox) cgroupName() string {
	if s.group != nil {
		return s.group.Name + "/" + s.id
	}
	return "sluice-" + s.id
}

func (s *Sandbox) scratchFile(suffix string) string {
	return filepath.Join(s.dir, fmt.Sprintf("call-%d-%d.%s", os.Getpid(), s.scratchCount.Add(1), suffix))
}

// StartError says that runsc could not start or restore a container.
type StartError struct {
	Container string
	Err       error
}

func (e *StartError) Error() string { return fmt.Sprintf("container %q: %v", e.Container, e.Err) }
func (e *StartError) Unwrap() error { return e.Err }

// Start starts the containers afresh or, in their old order, from the checkpoint in the directory image. It returns the
// master side of the root's terminal, if its spec has one. After Create, it needs an image.
func (s *Sandbox) Start(containers []Container, image string) (terminal *os.File, err error) {
	s.root = containers[0].Spec
	var lifted int64
	if s.empty != nil {
		if lifted = loadLimit(s.root, image); lifted > 0 {
			err = s.liftMemoryLimit(lifted)
		}
		if err == nil {
			err = s.whileRootMoves(func() error { return s.restoreRoot(containers[0], image) })
		}
		if errors.Is(err, errRootNotMoved) {
			return nil, err
		}
	} else if err = s.place(); err == nil {
		terminal, err = s.add(containers[0], image)
	}
	if err != nil {
		return nil, &StartError{containers[0].Name, err}
	}
	for _, c := range containers[1:] {
		if _, err = s.add(c, image); err != nil {
			err = &StartError{c.Name, err}
			break
		}
	}
	// gVisor can be asked about a restored container only once all of them are there.
	for index := range s.started {
		go s.watch(index)
	}
	if err == nil && lifted > 0 {
		if err := s.finishLoad(); err != nil {
			return nil, &StartError{containers[0].Name, err}
		}
	}
	return terminal, err
}

// place chooses a new sandbox's cgroup.
func (s *Sandbox) place() (err error) {
	scope, _, _ := strings.Cut(s.cgroupName(), "/")
	if s.subtree, err = claimSubtree(scope); err == nil && s.subtree != "" {
		err = os.WriteFile(s.subtreeFile(), []byte(s.subtree), 0o600)
	}
	if err != nil {
		return err
	}
	return s.claimHost()
}

func (s *Sandbox) claimHost() error {
	if s.group != nil {
		s.group.join(s)
	}
	lowerOwnOOMScore()
	return becomeSubreaper()
}

func (s *Sandbox) add(c Container, image string) (*os.File, error) {
	index := s.started
	bundle, err := s.writeBundle(index, c)
	if err != nil {
		return nil, err
	}
	args, deadline := []string{"run"}, s.Timeout()
	if image != "" {
		args, deadline = []string{"restore", "--image-path=" + image}, s.imageDeadline()
	}
	args = slices.Concat(c.Flags, args, []string{"--detach", "--bundle=" + bundle})

	var console *consoleSocket
	if c.Spec.Process.Terminal {
		if console, err = listenForConsole(bundle); err != nil {
			return nil, err
		}
		defer console.close()
		args = append(args, "--console-socket="+console.path)
	}
	runErr := s.run(deadline, c.Stdio, append(args, s.containerID(index))...)
	if err := s.track(index); err != nil || runErr != nil {
		return nil, cmp.Or(runErr, err)
	}
	s.started++
	if console != nil {
		return console.receive()
	}
	return nil, nil
}

func (s *Sandbox) writeBundle(index int, c Container) (string, error) {
	spec, linux := c.Spec, *c.Spec.Linux
	spec.Linux = &linux
	// A restore pairs containers with their saved state by name.
	spec.Annotations = map[string]string{"io.kubernetes.cri.container-name": c.Name}
	if index == 0 {
		linux.CgroupsPath = "/" + s.cgroupName()
		if r := linux.Resources; r != nil && r.Memory != nil && swapLimited() {
			resources, memory := *r, *r.Memory
			memory.Swap, resources.Memory, linux.Resources = memory.Limit, &memory, &resources
		}
	} else {
		spec.Annotations["io.kubernetes.cri.container-type"] = "container"
		spec.Annotations["io.kubernetes.cri.sandbox-id"] = s.containerID(0)
	}
	bundle := filepath.Join(s.dir, s.containerID(index))
	config, err := json.Marshal(spec)
	if err == nil {
		err = os.Mkdir(bundle, 0o700)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600)
	}
	if err != nil {
		return "", fmt.Errorf("write the bundle of container %q: %w", c.Name, err)
	}
	return bundle, nil
}

// watch reports a container's exit. Asking gVisor is quickest, but the root's exit ends gVisor, perhaps before it
// answers. Its process then exits with the same code.
func (s *Sandbox) watch(index int) {
	exit := Exit{Container: index}
	status, err := call[uint32](context.Background(), s, "Wait", s.containerID(index))
	switch {
	case err == nil:
		exit.Code = exitCode(syscall.WaitStatus(status))
		if index != 0 && exit.Code == killedCode {
			// The root's exit kills the others, and is over only once they are.
			select {
			case <-s.exited:
			case <-time.After(rootKillGrace):
			}
		}
	case index != 0:
		return
	default:
		<-s.sentry.gone
		exit.Code, exit.Crashed, exit.Unseen = killedCode, true, s.attached
		if status := s.sentry.status; status != nil {
			exit.Code, exit.Crashed = exitCode(*status), status.Signaled()
		}
	}
	s.end(exit)
}

const (
	killedCode = 128 + int(syscall.SIGKILL)
	// rootKillGrace is how long the root's exit may trail that of a container which it killed.
	rootKillGrace = 2 * time.Second
)

func (s *Sandbox) end(exit Exit) {
	exit.OutOfMemory = s.RanOutOfMemory() && exit.Code != 0
	s.exitOnce.Do(func() {
		s.exit = exit
		close(s.exited)
	})
}

// ReportExit counts a container as having exited, although its first process is still there.
func (s *Sandbox) ReportExit(container, code int) { s.end(Exit{Container: container, Code: code}) }

// Exited is closed when a container has exited, or gVisor has.
func (s *Sandbox) Exited() <-chan struct{} { return s.exited }

// Exit says how, once Exited is closed.
func (s *Sandbox) Exit() Exit { return s.exit }

// Checkpoint writes the sandbox's memory and written files to the empty directory image, after PauseToSave. It leaves
// the sandbox paused; without that flag, a failure would kill it.
func (s *Sandbox) Checkpoint(image string) error {
	return s.run(s.imageDeadline(), Stdio{}, "checkpoint", "--leave-running", "--image-path="+image, s.containerID(0))
}

// Kill ends the sandbox without waiting for that. Destroy must follow.
func (s *Sandbox) Kill() {
	if s.sentry != nil {
		s.sentry.kill()
	}
}

// Destroy kills the sandbox and removes its processes, cgroup and socket, however far Start got. It can be repeated.
// It does without `runsc delete`, which needs a whole state file and a sandbox that answers.
func (s *Sandbox) Destroy() error {
	errs := []error{killAll(append(s.gofers, s.sentry), time.Now().Add(DefaultTimeout)), s.cgroup().destroy()}
	if s.group != nil {
		errs = append(errs, s.group.leave(s))
	}
	reapParking()
	s.releaseFilestores()
	// runsc puts the socket outside its state directory when that path is too long.
	if st, err := s.readState(0); err == nil && st.Sandbox.ControlSocket != "" {
		if err := os.Remove(st.Sandbox.ControlSocket); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("destroy sandbox %s: %w", s.id, err)
	}
	return nil
}
