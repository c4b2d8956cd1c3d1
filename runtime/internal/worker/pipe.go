package worker

import (
	"context"
	"os"
	"syscall"
	"time"
)

// openPipe returns nil unless path is a pipe that this worker may use. The end of ctx interrupts its use.
func (w *Worker) openPipe(ctx context.Context, path string, direction int) *os.File {
	if info, err := os.Stat(path); err != nil || w.registryOnly || info.Mode().Type() != os.ModeNamedPipe {
		return nil
	}
	pipe, err := os.OpenFile(path, direction|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	context.AfterFunc(ctx, func() { _ = pipe.SetDeadline(time.Now()) }) // It may have been closed.
	return pipe
}
