package packs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// parallelDownloads bounds the downloads for one holder.
const parallelDownloads = 4

// download gives the holder and the pool a new file of a pack, unless another download has just done so for the pool.
func (p *Pool) download(ctx context.Context, holder string, want format.Pack) error {
	unlock, err := p.downloads.lock(ctx, want.ID)
	if err != nil {
		return err
	}
	defer unlock()
	problem := p.link(holder, want)
	if !errors.Is(problem, format.ErrDamaged) {
		return problem
	}
	path := p.config.Staging.NewPath()
	err = p.config.Fetch(ctx, want.ID, func(content io.Reader) error {
		p.config.MakeRoom()
		return receive(path, content, want)
	})
	switch {
	case err == nil:
		err = p.link(holder, want, path)
	case errors.Is(err, format.ErrNotFound):
		// A missing pack must not be taken for a missing snapshot.
		err = problem
	default:
		err = fmt.Errorf("download a pack: %w", err)
	}
	return errors.Join(err, removeIfPresent(path), p.collect(want.ID))
}

// receive writes and verifies a pack. It also syncs it, because new trees will rely on it without reading it.
func receive(path string, content io.Reader, want format.Pack) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, io.LimitReader(content, want.Size+1)); err == nil {
		err = verify(file, want)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// keyedLock is a mutex for each key, for which a caller can stop waiting.
type keyedLock struct {
	mu sync.Mutex
	// held has a channel for each locked key, which closes at its unlock.
	held map[string]chan struct{}
}

func (l *keyedLock) lock(ctx context.Context, key string) (unlock func(), err error) {
	l.mu.Lock()
	for l.held[key] != nil {
		unlocked := l.held[key]
		l.mu.Unlock()
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[key] = make(chan struct{})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.held[key])
		delete(l.held, key)
	}, nil
}
