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
	// shares has one taken by each tool, and all by a checkpoint.
	shares *semaphore.Weighted

	// mu guards running.
	mu      sync.Mutex
	running map[context.Context]context.CancelCauseFunc
}

func newTools() *tools {
	return &tools{shares: semaphore.NewWeighted(math.MaxInt64), running: map[context.Context]context.CancelCauseFunc{}}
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
	if t.shares.Acquire(ctx, 1) != nil {
		defer forget()
		return nil, nil, context.Cause(ctx)
	}
	return ctx, func() {
		forget()
		t.shares.Release(1)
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

// exclude waits until no tool is running or the actor's life ends, and admits none until release is called.
func (t *tools) exclude(ctx, life context.Context) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, toolGrace, errors.New("files are being copied: try again once that is done"))
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	if t.shares.Acquire(ctx, math.MaxInt64) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { t.shares.Release(math.MaxInt64) }, nil
}
