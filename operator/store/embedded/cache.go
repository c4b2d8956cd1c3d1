package embedded

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
)

// cache is the committed state.
type cache struct {
	mu     sync.RWMutex
	byKind map[v1alpha1.Kind]map[store.Key]*entry
	index  map[store.Selector]sets.Set[*entry]
}

// entry keeps its address while its object is replaced, so an index changes only where the selectors do.
type entry struct {
	obj       v1alpha1.Object
	selectors []store.Selector
}

func newCache() *cache {
	c := &cache{byKind: map[v1alpha1.Kind]map[store.Key]*entry{}, index: map[store.Selector]sets.Set[*entry]{}}
	for _, kind := range v1alpha1.Kinds {
		c.byKind[kind] = map[store.Key]*entry{}
	}
	return c
}

// Get implements store.Reader.
func (c *cache) Get(key store.Key) v1alpha1.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.byKind[key.Kind][key]; e != nil {
		return e.obj
	}
	return nil
}

// List implements store.Reader.
func (c *cache) List(kind v1alpha1.Kind, namespace string) []v1alpha1.Object {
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
func (c *cache) Select(selector store.Selector) []v1alpha1.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var objs []v1alpha1.Object
	for e := range c.index[selector] {
		objs = append(objs, e.obj)
	}
	return objs
}

// Count implements store.Reader.
func (c *cache) Count(selector store.Selector) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.index[selector])
}

// publish shows readers all of changes at once.
func (c *cache) publish(changes []store.Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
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

func (c *cache) reindex(e *entry, selectors []store.Selector) {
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
