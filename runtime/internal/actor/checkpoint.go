package actor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"time"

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
	// ExecProcesses counts the processes from Exec that ended with the actor. They never survive a restore.
	ExecProcesses int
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
		a.tools.end()
	}
	release, err := a.tools.exclude(ctx, a.life)
	if err != nil {
		a.ingress.open()
		return Checkpointed{}, err
	}
	defer release()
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
	manifest := snapshot.Manifest{Runsc: build.Version, CPUFeatures: build.CPUFeatures, Params: a.params, Containers: a.sandbox.containerRecords(), Owner: opts.Owner}
	execs, err := a.sandbox.writeImage(ctx, a.logger(), writer.ImageDir(), opts.KeepRunning)
	if err != nil {
		return Checkpointed{}, err
	}
	if !opts.TestRestore {
		writer.DiffAgainst(a.base)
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
	return Checkpointed{SizeBytes: snap.Manifest.Size(), StoredBytes: writer.StoredBytes(), ExecProcesses: execs}, writer.Publish(ctx)
}

// writeImage has gVisor write a checkpoint, and counts the processes from Exec that end with the actor. An actor that is
// to end stays paused, so that it does nothing which the snapshot would lack.
func (s *sandbox) writeImage(ctx context.Context, log *slog.Logger, dir string, keepRunning bool) (execs int, err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := s.gvisor.PauseToSave(); err != nil {
		return 0, err
	}
	if !keepRunning {
		// The count is only informative, and a workload that makes it fail must not be able to keep itself from being suspended.
		if execs, err = s.gvisor.ExecProcesses(ctx); err != nil {
			log.Warn("cannot count the processes started by exec", "error", err)
		}
	}
	if err := s.gvisor.Checkpoint(dir); err != nil {
		return 0, fmt.Errorf("checkpoint: %w", err)
	}
	crash.At(crash.Checkpointed)
	if keepRunning {
		return 0, s.gvisor.Resume()
	}
	return execs, nil
}

// testRestore loads a snapshot whole into a sandbox of its own. It gets no gateway and no hook is called, so the copy
// has no effect outside, and sees no refusal that it might exit on.
func (a *Actor) testRestore(ctx context.Context, snap *snapshot.Snapshot) error {
	trial := a.host.NewActor(Options{Identity: a.opts.Identity, Pull: a.opts.Pull})
	err := trial.start(ctx, func(ctx context.Context) error {
		from := source{snapshot: snap, runsc: a.sandbox.runsc}
		if err := trial.sandbox.prepare(ctx, from, a.opts.Pull, a.opts.Identity.keeping(a.params)); err != nil {
			return err
		}
		if err := trial.launch(from); err != nil {
			return err
		}
		crash.At(crash.TestRestored)
		return trial.preferExit(trial.sandbox.gvisor.WaitRestored())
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
