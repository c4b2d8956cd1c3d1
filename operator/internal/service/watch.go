package service

import (
	"cmp"
	"encoding/json"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/wire"
	"github.com/sluice-dev/sluice/operator/store"
)

// backlog holds the changes that a watcher has not been sent: the latest for each object, oldest object first.
type backlog struct {
	more chan struct{}

	mu      sync.Mutex
	changes []store.Change
	index   map[types.UID]int
}

func (b *backlog) add(change store.Change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	uid := change.Object().GetUID()
	if i, ok := b.index[uid]; ok {
		b.changes[i] = change
		return
	}
	b.index[uid] = len(b.changes)
	b.changes = append(b.changes, change)
	select {
	case b.more <- struct{}{}:
	default:
	}
}

func (b *backlog) take() []store.Change {
	b.mu.Lock()
	defer b.mu.Unlock()
	changes := b.changes
	b.changes, b.index = nil, map[types.UID]int{}
	return changes
}

// watch streams one wire.Change a line until the client or the daemon goes.
func (s *service) watch(w http.ResponseWriter, req *http.Request) {
	request, err := s.read(w, req, "")
	if err != nil {
		fail(w, err)
		return
	}
	matches := func(obj v1alpha1.Object) bool {
		key := store.KeyOf(obj)
		return key.Kind == request.Kind && cmp.Or(request.Namespace, key.Namespace) == key.Namespace && cmp.Or(request.Name, key.Name) == key.Name
	}
	pending := &backlog{more: make(chan struct{}, 1), index: map[types.UID]int{}}
	defer s.store.Watch(func(change store.Change) {
		if matches(change.Object()) {
			pending.add(change)
		}
	})()
	var changes []store.Change
	for _, obj := range s.store.List(request.Kind, request.Namespace) {
		if matches(obj) {
			changes = append(changes, store.Change{New: obj})
		}
	}

	w.Header().Set("Content-Type", "application/jsonl")
	for encoder := json.NewEncoder(w); ; changes = pending.take() {
		for _, change := range changes {
			// A change can be older than the list, and the client must not see an object go back in time.
			obj, _ := store.Latest(s.store, change.Object())
			if encoder.Encode(wire.Change{Deleted: change.New == nil, Object: outgoing(obj)}) != nil {
				return
			}
		}
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-pending.more:
		case <-req.Context().Done():
			return
		case <-s.hub.Stopped():
			return
		}
	}
}
