package actor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/readyz"
)

// resumeGrace is how long a Restore with KeepUnready waits for readiness before it returns without.
const resumeGrace = 2 * time.Second

// unreadyFile is beside the record of an actor that is not ready. It holds the index of the first container whose
// afterRestore hook has yet to pass, so that the process which adopts the actor repeats no hook.
const unreadyFile = "unready"

// readiness follows the hooks and probes of an actor that is kept whether or not they pass.
type readiness struct {
	// ready is closed once all have passed, for any actor.
	ready chan struct{}
	// onReady is called just before that.
	onReady func()

	// mu guards the rest.
	mu       sync.Mutex
	nextHook int
	pending  []*pendingCheck
	// file is the path of unreadyFile while that is kept current.
	file   string
	cancel func()
}

// pendingCheck is a hook or a probe that has not passed.
type pendingCheck struct {
	readyz.Check
	hook  bool
	since time.Time
	// last is how the last attempt failed, or nil if none has ended.
	last error
}

func (p *pendingCheck) overdue() bool { return time.Since(p.since) >= p.Probe.Limit() }

// Ready is closed once the actor's hooks and probes have passed.
func (a *Actor) Ready() <-chan struct{} { return a.readiness.ready }

func (r *readiness) isReady() bool {
	select {
	case <-r.ready:
		return true
	default:
		return false
	}
}

// Unready says why a running actor is not ready. It is nil once the actor is.
func (a *Actor) Unready() *Failure {
	if a.readiness.isReady() {
		return nil
	}
	why := a.readiness.whyUnready()
	if why.Fetch = a.startup.failing(); why.Fetch != nil {
		why.Reason, why.Message = StartupFetchFailed, why.Fetch.Message+"; "+why.Message
	}
	why.Message = printable.Line(why.Message)
	return why
}

func (r *readiness) whyUnready() *Failure {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == 0 {
		return &Failure{Reason: Preparing, Message: "waiting for the containers to be ready"}
	}
	p := r.pending[0]
	last := p.last
	if last == nil {
		last = readyz.ErrNoAnswer
	}
	switch {
	case p.hook:
		why := &Failure{Reason: Preparing, Message: fmt.Sprintf(
			"the afterRestore hook of container %q, %s, has not passed (%v)", p.Target.Name, p.Probe, last)}
		if p.overdue() || p.last != nil && !errors.Is(p.last, readyz.ErrNoConnection) {
			why.Reason = RestoreFailed
		}
		return why
	case p.overdue():
		timeout := readyz.TimeoutError{Container: p.Target.Name, Probe: p.Probe, Last: last}
		return &Failure{Reason: ReadyzTimeout, Message: timeout.Error() + ", and is still being probed"}
	}
	return &Failure{Reason: Preparing, Message: fmt.Sprintf("container %q has not passed %s yet (%v)", p.Target.Name, p.Probe, last)}
}

// starting reports whether some hook or probe is still within its time-out. An idle suspend would begin it anew.
func (r *readiness) starting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.pending, func(p *pendingCheck) bool { return !p.overdue() })
}

// awaitResume gives the hooks and probes of an actor that is kept a moment to pass. They go on after it has returned.
func (a *Actor) awaitResume(ctx context.Context) error {
	grace, cancel := context.WithTimeout(ctx, resumeGrace)
	defer cancel()
	await := func(step string, done <-chan struct{}) {
		select {
		case <-done:
		case <-grace.Done():
		}
		a.timing.lap(step)
	}
	await("afterRestore", a.readiness.probeInBackground(a.life, a.logger(), a.sandbox))
	await("readyz", a.Ready())
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return a.readiness.keepFile(a.sandbox.dir)
}

// probeInBackground calls the hooks that have yet to pass, and then the probes, until they pass or the actor ends.
func (r *readiness) probeInBackground(life context.Context, log *slog.Logger, s *sandbox) (hooksPassed <-chan struct{}) {
	passed := make(chan struct{})
	ctx, cancel := s.untilExit(life)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancel = cancel
	go func(first int) {
		defer cancel()
		defer s.closeProbeConns()
		for i := first; i < len(s.containers); i++ {
			if hook := s.containers[i].AfterRestore; hook != nil {
				if r.await(ctx, readyz.Check{Probe: *hook, Target: s.hookTarget(i)}, true); ctx.Err() != nil {
					return
				}
				if err := r.hookPassed(i); err != nil {
					log.Warn("the next daemon may repeat a hook", "error", err)
				}
			}
		}
		close(passed)
		var probes sync.WaitGroup
		for _, check := range s.readyzChecks() {
			probes.Go(func() { r.await(ctx, check, false) })
		}
		if probes.Wait(); ctx.Err() == nil {
			r.markReady()
		}
	}(r.nextHook)
	return passed
}

// await returns once a check has passed, or ctx has ended.
func (r *readiness) await(ctx context.Context, check readyz.Check, hook bool) {
	p := &pendingCheck{Check: check, hook: hook, since: time.Now()}
	r.mu.Lock()
	r.pending = append(r.pending, p)
	r.mu.Unlock()
	repeat := readyz.WaitUntilPassed
	if hook {
		repeat = readyz.CallUntilPassed
	}
	repeat(ctx, check, func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		p.last = err
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = slices.DeleteFunc(r.pending, func(other *pendingCheck) bool { return other == p })
}

func (r *readiness) hookPassed(container int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nextHook = container + 1
	return r.writeFile()
}

// endStartup is called when the actor becomes ready. A job's start-up lasts as long as it runs.
func (a *Actor) endStartup() {
	if !a.opts.Job {
		a.startup.stop()
	}
	a.ingress.touch()
}

func (r *readiness) markReady() {
	r.onReady()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file != "" {
		_ = os.Remove(r.file) // If it stays, the next process only probes again.
	}
	close(r.ready)
}

// keepFile comes before the record, so that no process adopts the actor as a ready one.
func (r *readiness) keepFile(dir *sandboxDir) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.isReady() {
		r.file = dir.runtime(unreadyFile)
	}
	return r.writeFile()
}

// writeFile needs the lock.
func (r *readiness) writeFile() error {
	if r.file == "" {
		return nil
	}
	err := os.WriteFile(r.file+".new", []byte(strconv.Itoa(r.nextHook)), 0o600)
	if err == nil {
		err = os.Rename(r.file+".new", r.file)
	}
	if err != nil {
		return fmt.Errorf("record that the actor is not ready: %w", err)
	}
	return nil
}

// adoptReadiness goes on from where the last process left an actor.
func (a *Actor) adoptReadiness() {
	file := a.sandbox.dir.runtime(unreadyFile)
	text, err := os.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		a.readiness.markReady()
		return
	}
	// If the file cannot be read, every hook is called.
	next, _ := strconv.ParseUint(string(text), 10, 8)
	a.readiness.file, a.readiness.nextHook = file, int(next)
	go func() {
		// The adoption keeps the operation lock until a checkpoint that the last process began is over.
		a.operation.Lock()
		defer a.operation.Unlock()
		if !a.status.phase.final() {
			a.readiness.probeInBackground(a.life, a.logger(), a.sandbox)
		}
	}()
}

// stop ends the hooks and probes, and leaves the file as it is.
func (r *readiness) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file = ""; r.cancel != nil {
		r.cancel()
	}
}
