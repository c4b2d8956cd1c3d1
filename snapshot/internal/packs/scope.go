package packs

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// scope is the pool's packs of one scope. Pool.mu guards the fields after the blank line.
type scope struct {
	// loading has a writer wait for the packs that another is reading.
	loading sync.Mutex
	// compacting has a writer wait for another's copies, which it may be able to use in place of making its own.
	compacting sync.Mutex

	index index
	// unread are the IDs of the packs that are not in the index yet.
	unread  map[string]bool
	writers int
}

func (p *Pool) scopeLocked(tag string) *scope {
	if p.scopes[tag] == nil {
		p.scopes[tag] = &scope{unread: map[string]bool{}}
	}
	return p.scopes[tag]
}

// enter returns a scope, which stays the one of its tag until leave.
func (p *Pool) enter(tag string) *scope {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.scopeLocked(tag)
	s.writers++
	return s
}

func (p *Pool) leave(tag string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scopes[tag].writers--
	p.pruneLocked(tag)
}

func (p *Pool) forgetLocked(id string) {
	if s := p.scopes[tagOf(id)]; s != nil {
		delete(s.unread, id)
		s.index.remove(id)
		p.pruneLocked(tagOf(id))
	}
}

func (p *Pool) pruneLocked(tag string) {
	if s := p.scopes[tag]; s.writers == 0 && len(s.unread) == 0 && s.index.empty() {
		delete(p.scopes, tag)
	}
}

// load puts a scope's unread packs in its index, but for those that are damaged.
func (p *Pool) load(s *scope) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	p.mu.RLock()
	ids := slices.Sorted(maps.Keys(s.unread))
	p.mu.RUnlock()
	for _, id := range ids {
		read, err := p.readPooled(id)
		if err != nil && !errors.Is(err, format.ErrDamaged) {
			return err
		}
		p.mu.Lock()
		if s.unread[id] && err == nil {
			s.index.add(read)
		}
		delete(s.unread, id)
		p.mu.Unlock()
	}
	return nil
}

func (p *Pool) readPooled(id string) (*pack, error) {
	file, err := openPack(p.path(id), id)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	read, err := readPack(file, id)
	return read, p.noteDamage(err, id, file)
}

func openPack(path, id string) (*os.File, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, damage(id, "is missing")
	}
	return file, err
}
