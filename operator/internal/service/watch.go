package service

import (
	"context"
	"sync"

	"connectrpc.com/connect"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/internal/store"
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

func (s *service) Watch(ctx context.Context, request *servicev1.WatchRequest, stream *connect.ServerStream[servicev1.WatchResponse]) error {
	filter, err := ParseFilter(request.GetFilter())
	if err != nil {
		return err
	}
	pending := &backlog{more: make(chan struct{}, 1), index: map[types.UID]int{}}
	defer s.Store.Watch(func(change store.Change) {
		if filter.covers(store.KeyOf(change.Object())) {
			pending.add(change)
		}
	})()
	var changes []store.Change
	for _, obj := range s.Store.List(filter.Kind, filter.Namespace) {
		changes = append(changes, store.Change{New: obj})
	}
	for shown := sets.New[types.UID](); ; changes = pending.take() {
		for _, change := range changes {
			// A change can be older than the list, and the client must not see an object go back in time.
			obj, _ := store.Latest(s.Store, change.Object())
			matches := filter.matches(obj)
			if !matches && !shown.Has(obj.GetUID()) {
				continue
			}
			response := &servicev1.WatchResponse{Deleted: change.New == nil || !matches}
			if shown.Insert(obj.GetUID()); response.Deleted {
				shown.Delete(obj.GetUID())
			}
			if response.Object, err = encode(obj); err == nil {
				err = stream.Send(response)
			}
			if err != nil {
				return err
			}
		}
		select {
		case <-pending.more:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
