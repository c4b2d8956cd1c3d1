package embedded

import (
	"context"
	"fmt"
	"maps"
	"strconv"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// maxBatch bounds how long one commit can keep the next waiting.
const maxBatch = 512

type step struct {
	key  store.Key
	edit edit
}

// request is steps that succeed or fail together.
type request struct {
	steps   []step
	results []v1alpha1.Object
	err     error
	done    chan struct{}
}

func (s *Store) submitOne(ctx context.Context, key store.Key, edit edit) (v1alpha1.Object, error) {
	results, err := s.submit(ctx, []step{{key: key, edit: edit}})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// submit does not give up on a request that the writer has taken, so an error always means that nothing was written.
func (s *Store) submit(ctx context.Context, steps []step) ([]v1alpha1.Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &request{steps: steps, done: make(chan struct{})}
	select {
	case s.requests <- r:
	case <-s.closing:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	<-r.done
	if r.err != nil {
		return nil, r.err
	}
	return r.results, nil
}

// write is the writing goroutine. Requests that arrive during one commit share the next, and none waits for company.
func (s *Store) write() error {
	for {
		select {
		case first := <-s.requests:
			s.commit(s.gather(first))
		case <-s.events.due.C:
			// The events stay unsaved after a failure, and go with the next commit.
			_ = s.flush(nil)
		case <-s.closing:
			return s.flush(nil)
		}
	}
}

func (s *Store) gather(first *request) []*request {
	batch := []*request{first}
	for len(batch) < maxBatch {
		select {
		case r := <-s.requests:
			batch = append(batch, r)
		default:
			return batch
		}
	}
	return batch
}

func (s *Store) commit(batch []*request) {
	staged := map[store.Key]v1alpha1.Object{}
	var changes []store.Change
	for _, r := range batch {
		changes = append(changes, s.stage(r, staged)...)
	}
	var err error
	if len(changes) > 0 {
		if err = s.flush(changes); err == nil {
			s.cache.Publish(changes, nil)
			s.events.forget(changes)
			s.cache.Notify(changes)
		}
	}
	for _, r := range batch {
		if err != nil && len(batch) > 1 {
			// One that does not fit on the disk must not fail the others.
			r.results, r.err = nil, nil
			s.commit([]*request{r})
			continue
		}
		if err != nil {
			r.err = err
		}
		close(r.done)
	}
}

// stage runs a request's steps over what the batch has done so far, and adds their effect to staged if all succeed.
func (s *Store) stage(r *request, staged map[store.Key]v1alpha1.Object) []store.Change {
	own := map[store.Key]v1alpha1.Object{}
	var changes []store.Change
	for _, step := range r.steps {
		old, ok := own[step.key]
		if !ok {
			if old, ok = staged[step.key]; !ok {
				old = s.Get(step.key)
			}
		}
		next, err := step.edit(old)
		if err != nil {
			r.err = err
			return nil
		}
		r.results = append(r.results, next)
		if next == old {
			continue
		}
		s.version++
		next.SetResourceVersion(strconv.FormatUint(s.version, 10))
		if next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0 {
			next = nil
		}
		own[step.key] = next
		changes = append(changes, store.Change{Old: old, New: next})
	}
	maps.Copy(staged, own)
	return changes
}

func (s *Store) flush(changes []store.Change) error {
	events := s.events.takeUnsaved()
	if len(changes) == 0 && len(events) == 0 {
		return nil
	}
	if err := s.save(changes, events); err != nil {
		s.events.markUnsaved(events)
		return fmt.Errorf("write to the store %s: %w", s.db.Path(), err)
	}
	return nil
}
