package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-dev/sluice/internal/httpretry"
	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

const (
	parallelDownloads = 3
	downloadAttempts  = 3
	// stallTimeout is how long a registry may send nothing.
	stallTimeout = time.Minute
)

var errStalled = fmt.Errorf("the registry did not answer within %v", stallTimeout)

// watch returns a context that ends with errStalled once progress has not been called for stallTimeout. The waits that
// a registry asks for do not count.
func watch(ctx context.Context) (_ context.Context, progress, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	watchdog := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	ctx = httpretry.OnWait(ctx, func(wait time.Duration) { watchdog.Reset(wait + stallTimeout) })
	return ctx, func() { watchdog.Reset(stallTimeout) }, func() {
		watchdog.Stop()
		cancel(nil)
	}
}

// orStalled replaces err with errStalled if that is what ended ctx. Go's HTTP/2 client does not pass the cause on, and
// over HTTP/1 the closed connection may be noticed first.
func orStalled(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

// prefetch downloads layers into dir, lowest first, and returns layers that wait for and read those copies. The caller
// must call stop before it deletes dir.
func prefetch(ctx context.Context, remote []layer, dir string, disk diskspace.Disk, meter *meter) (local []layer, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	queue := make(chan func(), len(remote))
	for i, l := range remote {
		path := downloadPath(dir, i)
		result := make(chan error, 1)
		queue <- func() { result <- download(ctx, l, path, disk, meter) }
		wait := sync.OnceValue(func() error { return <-result })
		copied := l
		copied.open = func(context.Context) (io.ReadCloser, error) {
			if err := wait(); err != nil {
				return nil, err
			}
			return os.Open(path)
		}
		local = append(local, copied)
	}
	close(queue)
	var workers sync.WaitGroup
	for range parallelDownloads {
		workers.Go(func() {
			for job := range queue {
				job()
			}
		})
	}
	return local, func() {
		cancel()
		workers.Wait()
	}
}

func downloadPath(dir string, layer int) string {
	return filepath.Join(dir, "layer-"+strconv.Itoa(layer))
}

// download starts again when the connection breaks.
func download(ctx context.Context, l layer, path string, disk diskspace.Disk, meter *meter) error {
	for attempt := 1; ; attempt++ {
		written, err := downloadOnce(ctx, l, path, disk, meter)
		broken := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, errStalled)
		if !broken || attempt == downloadAttempts {
			return err
		}
		meter.add(-written, 0)
	}
}

func downloadOnce(ctx context.Context, l layer, path string, disk diskspace.Disk, meter *meter) (written int64, err error) {
	if err := disk.Check(diskspace.Amount{Bytes: l.size}); err != nil {
		return 0, err
	}
	ctx, progress, stop := watch(ctx)
	defer stop()

	body, err := l.open(ctx)
	if err != nil {
		return 0, orStalled(ctx, err)
	}
	defer body.Close()
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	written, err = io.Copy(file, observedReader{disk.Reader(body), func(n int) error {
		progress()
		meter.add(int64(n), 0)
		return nil
	}})
	return written, errors.Join(orStalled(ctx, err), file.Close())
}

// observedReader reports the length of each read to a function, which can end the stream with an error.
type observedReader struct {
	r       io.Reader
	observe func(n int) error
}

func (o observedReader) Read(p []byte) (int, error) {
	n, err := o.r.Read(p)
	if stop := o.observe(n); stop != nil {
		return n, stop
	}
	return n, err
}
