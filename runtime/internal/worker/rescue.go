package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// rescues are the sandboxes that serve Exec for actors which have none of their own. They have no status.
type rescues struct {
	mu   sync.Mutex
	open map[string]*rescue
	// excluded counts, by id, the calls that need the actor's files for themselves.
	excluded map[string]int
}

type rescue struct {
	actor *actor.Actor
	// start boots it, once.
	start func() error
	users int
}

var errFilesBusy = status.Error(codes.FailedPrecondition, "the actor is being started, saved or deleted: try again")

// join returns an actor's rescue sandbox, which it boots unless there is one. The last to leave ends it.
func (r *rescues) join(id string, fresh *actor.Actor, workload actor.Workload) (_ *actor.Actor, leave func(), err error) {
	r.mu.Lock()
	if r.excluded[id] > 0 {
		r.mu.Unlock()
		return nil, nil, errFilesBusy
	}
	shared := r.open[id]
	if shared == nil {
		shared = &rescue{actor: fresh, start: sync.OnceValue(func() error { return fresh.Run(context.Background(), workload) })}
		r.open[id] = shared
	}
	shared.users++
	r.mu.Unlock()
	leave = func() {
		r.mu.Lock()
		shared.users--
		last := shared.users == 0
		if last && r.open[id] == shared {
			delete(r.open, id)
		}
		r.mu.Unlock()
		if last {
			_ = shared.actor.Terminate() // The host goes on trying.
		}
	}
	if err := shared.start(); err != nil {
		leave()
		return nil, nil, rpcError(fmt.Errorf("start a sandbox on the actor's files: %w", err), codes.Internal)
	}
	return shared.actor, leave, nil
}

// exclude ends an actor's rescue sandbox, and allows no other until done is called.
func (r *rescues) exclude(id string) (done func()) {
	r.mu.Lock()
	r.excluded[id]++
	running := r.open[id]
	delete(r.open, id)
	r.mu.Unlock()
	if running != nil {
		_ = running.actor.Terminate() // The host goes on trying, and whoever needs the files waits for that.
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.excluded[id]--; r.excluded[id] == 0 {
			delete(r.excluded, id)
		}
	}
}

func (r *rescues) endAll() {
	r.mu.Lock()
	ids := slices.Collect(maps.Keys(r.open))
	r.mu.Unlock()
	for _, id := range ids {
		r.exclude(id)
	}
}

// execTarget returns the sandbox for an Exec or a call on files. req is for a rescue, or nil. Its error has a gRPC code.
func (w *Worker) execTarget(id string, req *workerv1.RunRequest) (_ *actor.Actor, leave func(), err error) {
	e, err := w.find(id)
	if err == nil {
		return e.actor, func() {}, nil
	}
	if req == nil {
		return nil, nil, err
	}
	opts, optsErr := optionsOf(req.GetActivation())
	workload, err := w.workloadOf(req)
	if opts.Tenancy.ID != id || opts.Tenancy.Files == nil {
		err = errors.Join(err, errors.New("a rescue needs the actor's id and its workspace"))
	}
	if err := errors.Join(optsErr, err); err != nil {
		return nil, nil, invalid(err)
	}
	if err := w.requireStopped(id); err != nil {
		return nil, nil, err
	}
	opts.Rescue, opts.Policy, opts.Secrets = true, nil, nil
	return w.rescues.join(id, w.host.NewActor(opts), workload)
}
