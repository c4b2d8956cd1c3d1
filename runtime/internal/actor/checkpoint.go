package actor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/snapshot"
)

// CheckpointOptions say what becomes of the actor and its snapshot.
type CheckpointOptions struct {
	// KeepRunning lets the actor go on, as for a fork. Otherwise it ends once the snapshot is published.
	KeepRunning bool
	// TestRestore publishes the snapshot only after it has been restored once, as for a golden snapshot.
	TestRestore bool
	// IdleTimeout, if set, makes the checkpoint fail with ErrNotIdle unless the actor has been idle this long.
	IdleTimeout time.Duration
	// Grace is how long the connections to an actor that is to end have to finish, once new ones are refused.
	Grace time.Duration
	// Owner is stored in the snapshot.
	Owner string
}

// Checkpointed describes a published snapshot.
type Checkpointed struct {
	SizeBytes int64
	// StoredBytes is what keeping it takes, beside the snapshot that it descends from.
	StoredBytes int64
	// ExecProcesses counts the processes from Exec that ended with the actor, as they do if it booted without an init.
	ExecProcesses int
	// Paused is how long the workload stood still.
	Paused time.Duration
}

// Checkpoint writes a snapshot of a running actor. After an error nothing is published, and the actor runs as before.
func (a *Actor) Checkpoint(ctx context.Context, name string, opts CheckpointOptions) (Checkpointed, error) {
	a.operation.Lock()
	defer a.operation.Unlock()
	result, err := a.checkpoint(ctx, name, opts)
	// The size of a checkpoint is not known ahead, so the cache may hold the room that it needs. runsc's errors are text.
	if err != nil && !a.status.phase.final() && strings.Contains(err.Error(), syscall.ENOSPC.Error()) && a.host.Snapshots.DropImages() {
		return a.checkpoint(ctx, name, opts)
	}
	return result, err
}

func (a *Actor) checkpoint(ctx context.Context, name string, opts CheckpointOptions) (_ Checkpointed, err error) {
	if !a.status.move(phaseCheckpointing, nil) {
		return Checkpointed{}, ErrNotRunning
	}
	// This is refused if the checkpoint has ended the actor.
	defer a.status.move(phaseRunning, nil)
	defer a.host.warmPool.yield()()
	writer, err := a.host.Snapshots.Begin(name, a.sandbox.artifacts)
	if err != nil {
		return Checkpointed{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, writer.Discard())
		}
	}()
	if !opts.KeepRunning {
		if err := a.ingress.hold(opts.IdleTimeout, a.activity()); err != nil {
			return Checkpointed{}, err
		}
		a.ingress.awaitQuiet(opts.Grace)
		a.sessions.end()
	}
	result, err := a.save(ctx, writer, opts)
	if err != nil {
		return Checkpointed{}, a.runOnAfter(err)
	}
	crash.At(crash.Published)
	if !opts.KeepRunning {
		a.endAfterCheckpoint()
	}
	return result, nil
}

// runOnAfter lets the actor run after a checkpoint that failed. A sandbox that does not answer is of no more use.
func (a *Actor) runOnAfter(cause error) error {
	stuck := a.sandbox.gvisor.Recover()
	err := a.preferExit(errors.Join(cause, stuck))
	if !errors.Is(stuck, runsc.ErrHung) || errors.Is(err, ErrNotRunning) {
		a.ingress.open()
		return err
	}
	_ = a.teardown(hung(err)) // Logged there.
	return fmt.Errorf("%w: %s", ErrNotRunning, a.status.outcome.Message)
}

func hung(err error) *Failure {
	return &Failure{Reason: SandboxFailed, Message: "the sandbox was killed, since it hung: " + strings.ReplaceAll(err.Error(), "\n", "; ")}
}

func (a *Actor) save(ctx context.Context, writer *snapshot.Writer, opts CheckpointOptions) (Checkpointed, error) {
	build, err := a.sandbox.runsc.Build()
	if err != nil {
		return Checkpointed{}, err
	}
	if a.adoptedRunsc != "" && a.adoptedRunsc != build.Version {
		return Checkpointed{}, fmt.Errorf("it runs under runsc %s, which is no longer installed and alone could restore it: "+
			"start the daemon once with that build as --runsc", a.adoptedRunsc)
	}
	manifest := snapshot.Manifest{Runsc: build.Version, CPUFeatures: build.CPUFeatures, Params: a.params, Owner: opts.Owner, RanOn: opts.KeepRunning}
	if !opts.TestRestore {
		writer.DiffAgainst(a.base)
	}
	execs, err := a.sandbox.write(ctx, a.logger(), writer, &manifest, opts.KeepRunning)
	if err != nil {
		return Checkpointed{}, err
	}
	if manifest.Position.Actor = a.id(); opts.TestRestore {
		manifest.Position = snapshot.Position{}
	}
	snap, err := writer.Seal(manifest)
	if err != nil {
		return Checkpointed{}, err
	}
	crash.At(crash.Sealed)
	if opts.TestRestore {
		if err := a.testRestore(ctx, snap); err != nil {
			return Checkpointed{}, fmt.Errorf("the snapshot failed its test restore: %w", err)
		}
	}
	if err := context.Cause(ctx); err != nil {
		return Checkpointed{}, err
	}
	if err := writer.Publish(ctx); err != nil {
		return Checkpointed{}, err
	}
	if !opts.KeepRunning {
		a.sandbox.savedAs = snap
	}
	return Checkpointed{SizeBytes: snap.Manifest.Size(), StoredBytes: writer.StoredBytes(), ExecProcesses: execs, Paused: a.sandbox.gvisor.LastPause()}, nil
}

// write stores the sandbox's memory and files, adds its containers to m, and counts the processes from Exec that end with
// the actor. An actor that is to end stays paused, so that it does nothing which the snapshot would lack.
func (s *sandbox) write(ctx context.Context, log *slog.Logger, to *snapshot.Writer, m *snapshot.Manifest, keepRunning bool) (execs int, err error) {
	if s.workspace != nil {
		defer s.workspace.ReadAhead()()
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := s.gvisor.PauseToSave(); err != nil {
		return 0, fmt.Errorf("pause: %w", err)
	}
	if err := s.checkRoom(); err != nil {
		return 0, err
	}
	if !keepRunning && !s.hasInit() {
		// The count is only informative, and a workload that makes it fail must not be able to keep itself from being suspended.
		if execs, err = s.gvisor.ExecProcesses(ctx); err != nil {
			log.Warn("cannot count the processes started by exec", "error", err)
		}
	}
	s.streams.awaitRead()
	if err := to.WriteImage(s.gvisor.Checkpoint); err != nil {
		return 0, fmt.Errorf("checkpoint: %w", err)
	}
	crash.At(crash.Checkpointed)
	var memory errgroup.Group
	memory.Go(to.SealMemory)
	if m.Containers = s.containerRecords(); s.workspace != nil {
		var saved []snapshot.Container
		saved, m.Position, err = s.workspace.Save(ctx, to.Holder())
		for i, c := range saved {
			m.Containers[i].Workspace = c.Workspace
		}
	}
	if err == nil && keepRunning {
		err = s.gvisor.Resume()
	}
	return execs, errors.Join(err, memory.Wait())
}

// leastRemovedBytes is how much of removed files any sandbox may hold open through a checkpoint.
const leastRemovedBytes = 1 << 30

// checkRoom refuses the checkpoint of a paused sandbox if it would use up the host's memory or its disk.
func (s *sandbox) checkRoom() error {
	var removed uint64
	if s.workspace != nil {
		s.workspace.Flush()
		removed = s.gvisor.RemovedBytes()
	}
	if most := max(s.memoryLimit(), leastRemovedBytes); removed > uint64(most) {
		return fmt.Errorf("its processes hold %d MiB of removed files open, and a snapshot can keep %d MiB: close them, or restart the actor", removed>>20, most>>20)
	}
	return s.host.Workspaces.MakeRoom(s.gvisor.WorkloadMemory() + int64(removed))
}

// testRestore loads a snapshot whole.
func (a *Actor) testRestore(ctx context.Context, snap *snapshot.Snapshot) error {
	from := source{snapshot: snap, recorded: snap.Manifest.Containers, runsc: a.sandbox.runsc}
	return a.withTrial(ctx, from, func(trial *sandbox) error {
		crash.At(crash.TestRestored)
		return trial.gvisor.WaitRestored()
	})
}

// withTrial calls use with a snapshot restored into a sandbox of its own. That gets no gateway and no hook is called, so the
// copy has no effect outside, and sees no refusal that it might exit on.
func (a *Actor) withTrial(ctx context.Context, from source, use func(*sandbox) error) error {
	trial := a.host.NewActor(Options{Identity: a.opts.Identity, Pull: a.opts.Pull})
	from.files = &startFiles{}
	from.files.take(from.snapshot, "")
	err := trial.start(ctx, func(ctx context.Context) error {
		if err := trial.sandbox.prepare(ctx, from, a.opts.Pull, a.opts.Identity.keeping(from.snapshot.Manifest.Params)); err != nil {
			return err
		}
		if err := trial.launch(ctx, from); err != nil {
			return err
		}
		return trial.preferExit(use(trial.sandbox))
	})
	if err == nil {
		select {
		case <-trial.sandbox.gvisor.Exited():
			err = trial.exitFailure()
		default:
		}
	}
	return errors.Join(err, trial.Terminate())
}

// exitGrace is how long after it has made a call fail an exit may be reported.
const exitGrace = 200 * time.Millisecond

// preferExit replaces the error of a call to the sandbox with the exit that caused it, if there was one.
func (a *Actor) preferExit(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-a.sandbox.gvisor.Exited():
		return fmt.Errorf("%w: %s", ErrNotRunning, a.exitFailure().Message)
	case <-time.After(exitGrace):
		return err
	}
}
