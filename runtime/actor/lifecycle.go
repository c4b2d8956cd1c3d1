package actor

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/runsc"
	"github.com/sluice-dev/sluice/snapshot"
)

// origin is where a start comes from: a workload, or else a snapshot.
type origin struct {
	workload Workload
	snapshot *snapshot.Snapshot
}

// Run boots a workload and returns once it is ready. On an error nothing is left of it. The error is a *Failure unless
// the start was refused, cancelled or terminated.
func (a *Actor) Run(ctx context.Context, w Workload) error {
	return a.start(ctx, func(ctx context.Context) error {
		if err := w.Validate(); err != nil {
			return &Failure{Reason: SandboxFailed, Message: err.Error()}
		}
		return a.activate(ctx, origin{workload: w})
	})
}

// Restore is Run from a snapshot in the host's store.
func (a *Actor) Restore(ctx context.Context, name string) error {
	return a.start(ctx, func(ctx context.Context) error {
		snap, err := a.host.loadSnapshot(ctx, name)
		if err != nil {
			return &Failure{Reason: RestoreFailed, Message: err.Error(), Passing: errors.Is(err, snapshot.ErrUnavailable)}
		}
		return a.activate(ctx, origin{snapshot: snap})
	})
}

// activate is the lifecycle. Each step pushes its own undo.
func (a *Actor) activate(ctx context.Context, from origin) error {
	// 1. Prepare.
	if err := a.prepare(ctx, from); err != nil {
		return err
	}

	// 2. Init. Egress opens before the workload runs, since it may need the network to become ready.
	if err := a.openEgress(); err != nil {
		return err
	}
	if err := a.fetchArtifacts(ctx, from.workload.Artifacts); err != nil {
		return err
	}

	// 3. Start or restore. From here on, a container's exit ends any wait at once.
	if err := a.launch(from); err != nil {
		return err
	}
	ctx, stop := a.untilExit(ctx)
	defer stop()
	if from.snapshot != nil {
		if err := a.callAfterRestore(ctx); err != nil {
			return err
		}
	}

	// 4. Readiness.
	if err := readyz.WaitAll(ctx, a.readyzChecks()); err != nil {
		return err
	}

	// 5. Ingress.
	a.ingress.open()
	return nil
}

// start runs steps once, and tears down after their failure.
func (a *Actor) start(ctx context.Context, steps func(context.Context) error) error {
	a.turn.Lock()
	defer a.turn.Unlock()
	if a.ended {
		return ErrTerminated
	}
	if a.dir != nil {
		return errors.New("the actor has been started before")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(a.life, func() { cancel(ErrTerminated) })()

	err := steps(ctx)
	switch {
	case ctx.Err() != nil:
		return errors.Join(context.Cause(ctx), a.teardown(nil))
	case err != nil:
		_ = a.teardown(a.diagnose(err)) // Logged there, and retried by Terminate.
		return a.outcome
	}
	if !a.opts.Job {
		a.startup.stop()
	}
	go a.supervise()
	return nil
}

var errExited = errors.New("a container exited")

func (a *Actor) untilExit(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-a.sandbox.Exited():
			cancel(errExited)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// launch starts or restores the containers.
func (a *Actor) launch(from origin) error {
	streams, err := a.openStreams()
	if err != nil {
		return err
	}
	a.undo.Push(streams.drain)
	a.sandbox = a.host.Runsc.NewSandbox(a.dir.id, a.dir.runtime(), a.host.group)
	a.undo.Push(a.sandbox.Destroy)

	var containers []runsc.Container
	for i, c := range a.containers {
		containers = append(containers, a.bindToHost(c, streams.given[i]))
	}
	image, reason := "", ContainerExited
	if from.snapshot != nil {
		image, reason = from.snapshot.ImageDir(), RestoreFailed
	}
	terminal, err := a.sandbox.Start(containers, image)
	if err != nil {
		if terminal != nil {
			terminal.Close()
		}
		return a.launchFailure(reason, err)
	}
	streams.flow(terminal)
	if a.opts.Started != nil {
		a.opts.Started(terminal)
	}
	return nil
}

func (a *Actor) callAfterRestore(ctx context.Context) error {
	for i, c := range a.containers {
		if c.AfterRestore == nil {
			continue
		}
		err := readyz.Call(ctx, readyz.Check{Probe: *c.AfterRestore, Target: a.probeTarget(i)})
		if err != nil && !errors.Is(err, errExited) {
			message := fmt.Sprintf("the afterRestore hook of container %q, %s, failed: %v", c.Name, c.AfterRestore, err)
			return &Failure{Reason: RestoreFailed, Message: message, container: c}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *Actor) readyzChecks() []readyz.Check {
	var checks []readyz.Check
	for i, c := range a.containers {
		if c.Readyz != nil {
			checks = append(checks, readyz.Check{Probe: *c.Readyz, Target: a.probeTarget(i)})
		}
	}
	return checks
}
