// Package packs owns the chunks on this machine: the files that they are packed in, the index that finds them, and when
// to copy or remove them.
//
// The pool is a directory with a hard link to each pack that new trees may use. A holder, which is the directory of a
// snapshot or of a layer, has a hard link of its own to each pack that it needs. So the link count is a reference count
// that stays right through any crash, and no holder depends on the pool.
package packs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// Config is what a Pool works with.
type Config struct {
	Dir     string
	Staging staging.Area
	// PackBytes is the size that a pack is filled up to. It is at most format.MaxPackBytes.
	PackBytes int64
	// MakeRoom is called before each pack is written.
	MakeRoom func()
	// Fetch calls accept with one remote copy of a pack after another, until one is not damaged. It returns
	// format.ErrNotFound if there is none.
	Fetch func(ctx context.Context, id string, accept func(content io.Reader) error) error
}

// Pool is the packs on this machine.
type Pool struct {
	config    Config
	damaged   damagedFiles
	downloads keyedLock

	// mu guards what follows and the scopes, and is held across each change to the links of a pack.
	mu sync.RWMutex
	// scopes are by tag.
	scopes map[string]*scope
	// pins counts, by ID, the writers that need a pack and have not yet linked it into their holder.
	pins map[string]int
}

// Open removes the packs that no holder has. It reads no pack.
func Open(config Config) (*Pool, error) {
	p := &Pool{config: config, scopes: map[string]*scope{}, pins: map[string]int{}}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(config.Dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		id, _, marked := strings.Cut(file.Name(), damagedInfix)
		if !format.ValidPackID(id) {
			continue
		}
		switch info, failure := file.Info(); {
		case failure != nil:
			err = errors.Join(err, failure)
		case links(info) == 1:
			err = errors.Join(err, os.Remove(p.path(file.Name())))
		case marked:
			p.damaged.add(id, inode(info))
		default:
			p.scopeLocked(tagOf(id)).unread[id] = true
		}
	}
	return p, err
}

func (p *Pool) path(name string) string { return filepath.Join(p.config.Dir, name) }

func links(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// addBuilt links a pack that was just written into the pool, pinned.
func (p *Pool) addBuilt(built *pack, path string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := os.Link(path, p.path(built.ID)); err != nil {
		return err
	}
	p.scopeLocked(tagOf(built.ID)).index.add(built)
	p.pins[built.ID]++
	return nil
}

// pin keeps a pack in the pool until unpin. If the pack turns out to be missing or damaged, pin takes it out of the index
// and returns format.ErrDamaged.
func (p *Pool) pin(want format.Pack) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.inspect(p.path(want.ID), want)
	if err == nil {
		p.pins[want.ID]++
	} else if errors.Is(err, format.ErrDamaged) {
		return errors.Join(err, p.dropLocked(want.ID))
	}
	return err
}

// unpin ends one pin, and frees the pack if nothing else has it.
func (p *Pool) unpin(id string) error {
	p.mu.Lock()
	if p.pins[id]--; p.pins[id] == 0 {
		delete(p.pins, id)
	}
	p.mu.Unlock()
	return p.collect(id)
}

// collect frees the files of a pack that no holder has and no writer has pinned.
func (p *Pool) collect(id string) error {
	// Freeing a file's blocks is slow. It happens at the last close, which this descriptor puts after the unlock.
	if file, err := os.Open(p.path(id)); err == nil {
		defer file.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.collectDamagedLocked(id)
	if p.pins[id] == 0 && unheld(p.path(id)) {
		err = errors.Join(err, p.dropLocked(id))
	}
	return err
}

// unheld reports whether a file of the pool has no other link, or is gone.
func unheld(path string) bool {
	info, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist) || err == nil && links(info) == 1
}

// dropLocked takes a pack out of the pool and the index. Its holders keep their links.
func (p *Pool) dropLocked(id string) error {
	p.forgetLocked(id)
	if err := removeIfPresent(p.path(id)); err != nil {
		return fmt.Errorf("free a pack: %w", err)
	}
	return nil
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
