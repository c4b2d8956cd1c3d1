package actor

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// toolGrace is how long a checkpoint that lets the actor go on waits for its tools to finish.
const toolGrace = 30 * time.Second

var errToolEnded = errors.New("the actor was suspended during the copy")

// tools keeps checkpoints apart from Commands with a Tool, since gVisor cannot save a process that maps a host's file.
type tools struct {
	// turns has one share taken by each tool, and all of them by a checkpoint.
	turns *semaphore.Weighted

	mu      sync.Mutex
	running map[context.Context]context.CancelCauseFunc
}

func newTools() *tools {
	return &tools{turns: semaphore.NewWeighted(math.MaxInt64), running: map[context.Context]context.CancelCauseFunc{}}
}

// admit waits out a checkpoint. It returns the context to run a tool in, and what to call once the tool has exited.
func (t *tools) admit(ctx context.Context) (_ context.Context, exited func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	t.mu.Lock()
	t.running[ctx] = cancel
	t.mu.Unlock()
	forget := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.running, ctx)
		cancel(nil)
	}
	if t.turns.Acquire(ctx, 1) != nil {
		defer forget()
		return nil, nil, context.Cause(ctx)
	}
	return ctx, func() {
		forget()
		t.turns.Release(1)
	}, nil
}

// end kills the tools that are running.
func (t *tools) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, cancel := range t.running {
		cancel(errToolEnded)
	}
}

// excludeTools waits until no tool is running, and admits none until release is called.
func (a *Actor) excludeTools(ctx context.Context) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, toolGrace, errors.New("files are being copied: try again once that is done"))
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	if a.tools.turns.Acquire(ctx, math.MaxInt64) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { a.tools.turns.Release(math.MaxInt64) }, nil
}
