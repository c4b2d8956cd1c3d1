package actor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

var teardownBackoff = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// teardowns are those that the host goes on with in the background, each until it has succeeded.
type teardowns struct {
	running sync.WaitGroup
	// stop ends open, and so the retries. What is left then goes when the next process opens the host.
	open context.Context
	stop context.CancelFunc

	// mu guards pending.
	mu      sync.Mutex
	pending []*pendingTeardown
}

// pendingTeardown is the steps that are left of one sandbox's teardown.
type pendingTeardown struct {
	// tenant is the ID of the actor's Tenancy, or empty.
	tenant string

	mu    sync.Mutex
	steps undo.Stack
}

func (r *pendingTeardown) remove() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.steps.Run()
}

// dispose tears down, in the background, a sandbox that is no actor's.
func (h *Host) dispose(steps undo.Stack) { h.removeInBackground(&pendingTeardown{steps: steps}) }

// dispose hands what is left of the actor's teardown to its host.
func (a *Actor) dispose() *pendingTeardown {
	r := &pendingTeardown{steps: a.sandbox.takeUndo()}
	if a.opts.Tenancy != nil {
		r.tenant = a.opts.Tenancy.ID
	}
	a.host.removeInBackground(r)
	return r
}

func (h *Host) removeInBackground(r *pendingTeardown) {
	t := &h.teardowns
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending = append(t.pending, r)
	h.transient.Add(1)
	t.running.Go(func() {
		triedOnce := sync.OnceFunc(func() { h.transient.Add(-1) })
		err := teardownBackoff.Retry(t.open, func() error {
			err := r.remove()
			if triedOnce(); err != nil {
				h.Logger.Error("teardown is incomplete, and will be tried again", "actor", r.tenant, "error", err)
			}
			return err
		})
		if err != nil {
			return
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pending = slices.DeleteFunc(t.pending, func(other *pendingTeardown) bool { return other == r })
	})
}

// FinishTeardowns removes what is left of the ended sandboxes that had a Tenancy with this ID, or says why it cannot.
func (h *Host) FinishTeardowns(id string) (err error) {
	h.teardowns.mu.Lock()
	pending := slices.Clone(h.teardowns.pending)
	h.teardowns.mu.Unlock()
	for _, r := range pending {
		if r.tenant == id {
			err = errors.Join(err, r.remove())
		}
	}
	return err
}

// close waits for the attempts that are under way, and allows no more.
func (t *teardowns) close() {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.running.Wait()
}

// handleOf returns what can destroy a sandbox that another process started.
func (h *Host) handleOf(dir *sandboxDir) *runsc.Sandbox {
	return h.Runsc.NewSandbox(dir.id, dir.runtime(), h.group)
}

// destroyOrphan removes a sandbox that a dead process left. If that fails, it goes on in the background.
func (h *Host) destroyOrphan(dir *sandboxDir) {
	orphan := h.newSandbox()
	orphan.gvisor = h.handleOf(dir)
	orphan.ownDir(dir)
	if orphan.undo.Run() != nil {
		h.dispose(orphan.undo)
	}
}
