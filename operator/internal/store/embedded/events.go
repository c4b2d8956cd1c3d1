package embedded

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	eventsPerObject = 20
	// eventDelay is how long events wait for a commit to join before they get their own.
	eventDelay = time.Second
)

// eventLog holds each object's events. A list is replaced and never changed, so it can be read without the lock.
type eventLog struct {
	due *time.Timer

	mu      sync.Mutex
	byUID   map[types.UID][]store.Event
	unsaved sets.Set[types.UID]
}

func newEventLog() *eventLog {
	l := &eventLog{due: time.NewTimer(eventDelay), byUID: map[types.UID][]store.Event{}, unsaved: sets.New[types.UID]()}
	l.due.Stop()
	return l
}

// Record implements store.Store.
func (s *Store) Record(obj v1alpha1.Object, eventType, reason, message string) {
	l, uid := s.events, obj.GetUID()
	l.mu.Lock()
	defer l.mu.Unlock()
	// Checked under the lock that forget takes after a removal, so no event outlives its object.
	if s.Count(store.WithUID(uid)) == 0 {
		return
	}
	event := store.Event{Time: time.Now().UTC(), Type: eventType, Reason: reason, Message: message, Count: 1}
	events := l.byUID[uid]
	if last := len(events) - 1; last >= 0 && events[last].Reason == reason && events[last].Message == message {
		event.Count += events[last].Count
		events = events[:last]
	}
	l.byUID[uid] = slices.Concat(events[max(len(events)+1-eventsPerObject, 0):], []store.Event{event})
	if l.unsaved.Len() == 0 {
		l.due.Reset(eventDelay)
	}
	l.unsaved.Insert(uid)
}

// Events implements store.Store.
func (s *Store) Events(_ context.Context, obj v1alpha1.Object) ([]store.Event, error) {
	s.events.mu.Lock()
	defer s.events.mu.Unlock()
	return slices.Clone(s.events.byUID[obj.GetUID()]), nil
}

func (l *eventLog) takeUnsaved() map[types.UID][]store.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := make(map[types.UID][]store.Event, l.unsaved.Len())
	for uid := range l.unsaved {
		events[uid] = l.byUID[uid]
	}
	l.unsaved = sets.New[types.UID]()
	return events
}

func (l *eventLog) markUnsaved(events map[types.UID][]store.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for uid := range events {
		l.unsaved.Insert(uid)
	}
}

// forget drops the events of the objects that changes removed.
func (l *eventLog) forget(changes []store.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range changes {
		if change.New == nil {
			delete(l.byUID, change.Old.GetUID())
			l.unsaved.Delete(change.Old.GetUID())
		}
	}
}
