package actor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// HeadStart says how much of a sandbox had been made ahead of time.
type HeadStart string

// The head starts, from least to most.
const (
	// NoHeadStart is a sandbox of which nothing, or only the network, was ready.
	NoHeadStart HeadStart = "None"
	// EmptySandbox had booted gVisor, and waited for a snapshot.
	EmptySandbox HeadStart = "EmptySandbox"
	// Spare had been restored and frozen.
	Spare HeadStart = "Spare"
)

// sandbox is what one gVisor sandbox takes on the host. Nothing in it says whose it is, so it can be made ahead of time.
//
// It has one owner at a time: the warm pool, and then an actor. The owner fills it in before anyone else can see it.
// After that only undo changes, under the actor's operation lock, and the parts that say so themselves.
type sandbox struct {
	host *Host
	// undo removes all of it, in the reverse order of its making.
	undo      undo.Stack
	headStart HeadStart

	dir     *sandboxDir
	network network

	images     []*image.Image
	containers []*container
	streams    *streams
	// trustDir is the bundle with the containers' root.
	trustDir  string
	artifacts *snapshot.Artifacts

	// workspace is nil until the files are attached. savedAs is set once a suspend has published them.
	workspace   *workspace.Workspace
	savedAs     *snapshot.Snapshot
	releaseOnce sync.Once
	// rescue means that the containers' commands do not run.
	rescue bool

	runsc  *runsc.Binary
	gvisor *runsc.Sandbox
	// saving keeps requests to the inits apart from a checkpoint.
	saving sync.RWMutex
	// lending lets one init at a time be started in a sandbox that booted without.
	lending sync.Mutex
	windows windows
	// endUse ends inUse, and with it the connections to the inits.
	inUse  context.Context
	endUse context.CancelFunc
}

func (h *Host) newSandbox() *sandbox {
	s := &sandbox{host: h, headStart: NoHeadStart}
	s.inUse, s.endUse = context.WithCancel(context.Background())
	s.undo.Push(func() error {
		for _, img := range s.images {
			img.Release()
		}
		return nil
	})
	return s
}

// takeUndo passes on the steps that remove the sandbox, which then has none.
func (s *sandbox) takeUndo() (steps undo.Stack) {
	steps, s.undo = s.undo, undo.Stack{}
	return steps
}

// ownDir takes a directory, and removes it in the end.
func (s *sandbox) ownDir(dir *sandboxDir) {
	s.dir = dir
	s.undo.Push(func() error {
		if s.workspace != nil {
			s.workspace.Flush()
		}
		// The directory is how a later process finds a sandbox that would not die, so it goes only once that has.
		if s.gvisor != nil {
			if err := s.gvisor.Destroy(); err != nil {
				return err
			}
		}
		crash.At(crash.Destroyed)
		if err := s.dir.unmount(); err != nil {
			return err
		}
		s.releaseWorkspace()
		if store := s.host.Snapshots; store != nil {
			// A hold that cannot be read ends with its file, and the store collects the artifacts when it is next opened.
			if _, err := store.ArtifactsOf(s.dir.path); err != nil {
				return s.dir.remove()
			}
		}
		return s.host.removeSandboxDir(s.dir)
	})
}

// makeDirAndNetwork makes them, unless the sandbox has them, and calls meanwhile once there is a directory.
func (s *sandbox) makeDirAndNetwork(meanwhile func() error) error {
	if s.dir != nil {
		return meanwhile()
	}
	dir, err := newSandboxDir(s.host.Dir)
	if err != nil {
		return err
	}
	s.ownDir(dir)
	other := make(chan error, 1)
	go func() { other <- meanwhile() }()
	if err = s.network.open(netns.NewPair, s.dir, &s.undo); err == nil {
		err = s.network.listen(&s.undo)
	}
	return cmp.Or(<-other, err)
}

// prepare gives the sandbox all that its containers need on the host, with these identity files.
func (s *sandbox) prepare(ctx context.Context, from source, pull image.PullOptions, identity Identity) error {
	for i, reference := range from.images() {
		if pull.MinUnpacker = image.Unpacker; from.recorded != nil {
			pull.MinUnpacker, pull.Auth.Confined = from.recorded[i].Unpacker, pull.Auth.Confined || from.recorded[i].Confined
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
	return s.makeDirAndNetwork(func() error {
		if err := s.mountContainers(from, pull.Auth.Confined); err != nil {
			return err
		}
		return identity.write(s.dir.runtime(sourceGuest))
	})
}

// openStreamsAndHandle gives a prepared sandbox its streams, and a handle of gVisor that has no process yet.
func (s *sandbox) openStreamsAndHandle(stdin bool) (err error) {
	if s.streams, err = openStreams(s.dir, s.containers, stdin); err != nil {
		return err
	}
	s.undo.Push(s.streams.drain)
	s.gvisor = s.runsc.NewSandbox(s.dir.id, s.dir.runtime(), s.host.group)
	s.undo.Push(func() error {
		s.endUse()
		return s.gvisor.Destroy()
	})
	return nil
}

// launch starts, restores or thaws the containers. The first one's terminal is nil unless it has one.
func (s *sandbox) launch(ctx context.Context, from source) (terminal *os.File, err error) {
	image, reason := "", SandboxFailed
	if from.snapshot != nil {
		image, reason = from.snapshot.ImageDir(), RestoreFailed
	}
	switch {
	case s.headStart == Spare:
		err = s.gvisor.Resume()
	case s.headStart == NoHeadStart && image != "" && runsc.NeedsCreate(s.runscContainers()[0], image):
		if err = s.gvisor.Create(s.runscContainers()[0], s.network.Pair); err == nil {
			s.gvisor.Prioritize()
			terminal, err = s.gvisor.Start(s.runscContainers(), image)
		}
	default:
		terminal, err = s.gvisor.Start(s.runscContainers(), image)
	}
	if err != nil {
		err = s.launchFailure(reason, err)
	} else if image == "" && !s.rescue {
		err = s.startWorkloads(ctx)
	}
	if err != nil {
		terminal.Close()
		return nil, err
	}
	if s.headStart != Spare {
		s.watchWorkloads()
	}
	return terminal, nil
}

var errExited = errors.New("a container exited")

// untilExit returns a context that ends with errExited when a container exits, or the sandbox is no longer in use.
func (s *sandbox) untilExit(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-s.gvisor.Exited():
			cancel(errExited)
		case <-s.inUse.Done():
			cancel(errExited)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
