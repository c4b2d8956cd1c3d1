// Package cache owns the copy in memory that every store serves its reads from: the objects, their index, and the
// watchers of their changes.
package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// Cache is a store.Reader of committed state.
type Cache struct {
	mu     sync.RWMutex
	byKind map[v1alpha1.Kind]map[store.Key]*entry
	index  map[store.Selector]sets.Set[*entry]
	// unreadable holds the entries that have selectors and no object.
	unreadable map[store.Key]*entry

	watchersMu sync.RWMutex
	watchers   sets.Set[*watcher]
}

type watcher struct{ handle func(store.Change) }

// entry keeps its address while its object is replaced, so an index changes only where the selectors do.
type entry struct {
	obj       v1alpha1.Object
	selectors []store.Selector
}

// New returns an empty cache.
func New() *Cache {
	c := &Cache{
		byKind:     map[v1alpha1.Kind]map[store.Key]*entry{},
		index:      map[store.Selector]sets.Set[*entry]{},
		unreadable: map[store.Key]*entry{},
		watchers:   sets.New[*watcher](),
	}
	for _, kind := range v1alpha1.Kinds {
		c.byKind[kind] = map[store.Key]*entry{}
	}
	return c
}

// Get implements store.Reader.
func (c *Cache) Get(key store.Key) v1alpha1.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.byKind[key.Kind][key]; e != nil {
		return e.obj
	}
	return nil
}

// List implements store.Reader.
func (c *Cache) List(kind v1alpha1.Kind, namespace string) []v1alpha1.Object {
	var objs []v1alpha1.Object
	c.mu.RLock()
	for key, e := range c.byKind[kind] {
		if namespace == "" || key.Namespace == namespace {
			objs = append(objs, e.obj)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(objs, func(a, b v1alpha1.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objs
}

// Select implements store.Reader.
func (c *Cache) Select(selector store.Selector) []v1alpha1.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var objs []v1alpha1.Object
	for e := range c.index[selector] {
		if e.obj != nil {
			objs = append(objs, e.obj)
		}
	}
	return objs
}

// Count implements store.Reader.
func (c *Cache) Count(selector store.Selector) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.index[selector])
}

// Publish shows readers all of changes at once. With them, Count alone begins to see the objects that cannot be read,
// under the selectors in unreadable. A key that has none there is forgotten.
func (c *Cache) Publish(changes []store.Change, unreadable map[store.Key][]store.Selector) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, selectors := range unreadable {
		e := cmp.Or(c.unreadable[key], &entry{})
		c.reindex(e, selectors)
		if c.unreadable[key] = e; len(selectors) == 0 {
			delete(c.unreadable, key)
		}
	}
	for _, change := range changes {
		key := store.KeyOf(change.Object())
		entries := c.byKind[key.Kind]
		if change.New == nil {
			c.reindex(entries[key], nil)
			delete(entries, key)
			continue
		}
		if entries[key] == nil {
			entries[key] = &entry{}
		}
		entries[key].obj = change.New
		c.reindex(entries[key], store.Selectors(change.New))
	}
}

// Unreadable returns the keys of the objects that cannot be read.
func (c *Cache) Unreadable() []store.Key {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.unreadable))
}

func (c *Cache) reindex(e *entry, selectors []store.Selector) {
	if slices.Equal(e.selectors, selectors) {
		return
	}
	for _, selector := range e.selectors {
		if c.index[selector].Delete(e).Len() == 0 {
			delete(c.index, selector)
		}
	}
	for _, selector := range selectors {
		if c.index[selector] == nil {
			c.index[selector] = sets.New[*entry]()
		}
		c.index[selector].Insert(e)
	}
	e.selectors = selectors
}

// Watch implements store.Store.
func (c *Cache) Watch(handle func(store.Change)) (stop func()) {
	w := &watcher{handle: handle}
	c.watchersMu.Lock()
	defer c.watchersMu.Unlock()
	c.watchers.Insert(w)
	return func() {
		c.watchersMu.Lock()
		defer c.watchersMu.Unlock()
		c.watchers.Delete(w)
	}
}

// Notify tells the watchers of changes that were published.
func (c *Cache) Notify(changes []store.Change) {
	c.watchersMu.RLock()
	defer c.watchersMu.RUnlock()
	for _, change := range changes {
		for w := range c.watchers {
			w.handle(change)
		}
	}
}

// View is the part of a Cache that a store passes on to its users.
type View interface {
	store.Reader
	Watch(handle func(store.Change)) (stop func())
}
