package retain

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
)

// maxBacklog keeps the list within one ConfigMap.
const maxBacklog = 16384

// Deletions stores the backlog.
type Deletions interface {
	Deletions(ctx context.Context) ([]string, error)
	SetDeletions(ctx context.Context, names []string) error
}

// Backlog is the snapshots and the ids whose deletion has failed so far. It lets their objects go while a worker or the
// snapshot store is out of reach.
type Backlog struct {
	stored Deletions

	// saving lets one save stand for every change that was waiting.
	saving  sync.Mutex
	mu      sync.Mutex
	names   sets.Set[string]
	unsaved atomic.Bool
}

// NewBacklog returns a backlog that is empty until Load.
func NewBacklog(stored Deletions) *Backlog {
	return &Backlog{stored: stored, names: sets.New[string]()}
}

// Load reads what earlier operators left.
func (b *Backlog) Load(ctx context.Context) error {
	names, err := b.stored.Deletions(ctx)
	if err != nil {
		return fmt.Errorf("read the list of pending deletions: %w", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.names.Insert(names...)
	return nil
}

// Has reports whether a name is still to be deleted.
func (b *Backlog) Has(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.names.Has(name)
}

func (b *Backlog) list() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return sets.List(b.names)
}

func (b *Backlog) add(ctx context.Context, name string) error {
	b.mu.Lock()
	full := len(b.names) >= maxBacklog
	if !full {
		b.names.Insert(name)
		b.unsaved.Store(true)
	}
	b.mu.Unlock()
	if full {
		return fmt.Errorf("%d deletions are pending already", maxBacklog)
	}
	return b.save(ctx)
}

// remove takes effect in the store at the next save. Until then a restart only repeats the deletion.
func (b *Backlog) remove(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.names.Delete(name)
	b.unsaved.Store(true)
}

func (b *Backlog) save(ctx context.Context) error {
	b.saving.Lock()
	defer b.saving.Unlock()
	if !b.unsaved.Swap(false) {
		return nil
	}
	if err := b.stored.SetDeletions(ctx, b.list()); err != nil {
		b.unsaved.Store(true)
		return fmt.Errorf("store the list of pending deletions: %w", err)
	}
	return nil
}
