// Package fleet owns what the operator knows of the sandboxes on a worker: which exist or are about to, their status,
// and the policy version that each has acknowledged. A suspended actor is not in it, and so costs nothing here.
//
// No change of policy is missed, because two orders are kept. An activation joins before it reads the persisted
// policy, and a push lists the members after the policy is persisted. One of the two always sees the other.
package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const terminateTimeout = time.Minute

// Hooks tell the reconcilers that they have work. None may block.
type Hooks struct {
	// Changed means that the sandbox of an actor has ended, gone idle, or met or left a limit, or that a job's has any news.
	Changed func(owner store.Key)
	// Acknowledged means that members on a revision may have caught up with its policy.
	Acknowledged func(revision store.Key)
	// Retry asks for a revision's policy to be pushed again.
	Retry func(revision store.Key, after time.Duration)
}

// Fleet tracks one worker, or pools that act as one.
type Fleet struct {
	// Hooks must be set before any method is called.
	Hooks Hooks

	worker workerv1.WorkerClient
	// pools is nil on one machine.
	pools       Pools
	log         *slog.Logger
	metrics     *Metrics
	pushTimeout time.Duration

	// life ends the watch and the pushes, which background counts.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	// mu guards what follows, and the changing fields of every member and lane. It is never held across a call.
	mu       sync.Mutex
	members  map[string]*member
	lanes    map[types.UID]*lane
	statuses map[string]*workerv1.ActorStatus
	// epoch counts watches. Sequence numbers compare only within one, as the worker may have restarted.
	epoch int
}

// member is one activation. The next one under the same id is another member.
type member struct {
	id       string
	owner    store.Key
	revision store.Key
	lane     *lane
	share    *share
	// changed is signalled when the worker reports a new status.
	changed chan struct{}

	// starting is true until the worker has answered Run or Restore. Until then, NOT_FOUND proves nothing.
	starting bool
	// acked is a version below which the member will never send a packet.
	acked int64
	// want is the newest policy that was pushed, and sending is true while a goroutine delivers it.
	want    *workerv1.Policy
	sending bool
	// failures counts the pushes that have failed in a row.
	failures int
	lastErr  error
	// idleClaimed is the sequence number of the last status that ClaimIdle gave out.
	idleClaimed uint64
	// idleAfter is the time before which ClaimIdle gives nothing out.
	idleAfter time.Time
}

// New returns an empty fleet. pushTimeout is the deadline of each policy update.
func New(worker workerv1.WorkerClient, log *slog.Logger, metrics *Metrics, pushTimeout time.Duration) *Fleet {
	life, end := context.WithCancel(context.Background())
	return &Fleet{
		worker: worker, log: log, metrics: metrics, pushTimeout: pushTimeout, life: life, end: end,
		members: map[string]*member{}, lanes: map[types.UID]*lane{}, statuses: map[string]*workerv1.ActorStatus{},
	}
}

// Close ends the watch and the pushes, and waits for them.
func (f *Fleet) Close() {
	f.end()
	f.background.Wait()
}

// Adopt counts a sandbox that an earlier operator may have left as a member that has acknowledged nothing.
// bound is its revision, or its job.
func (f *Fleet) Adopt(id string, owner store.Key, bound v1alpha1.Object) {
	f.join(id, owner, bound, false)
}

func (f *Fleet) join(id string, owner store.Key, bound v1alpha1.Object, starting bool) *member {
	worker := f.workerOf(id)
	f.mu.Lock()
	defer f.mu.Unlock()
	source := bound.GetUID()
	if revision, ok := bound.(*v1alpha1.Revision); ok {
		source = revision.Spec.SourceUID
	}
	if f.lanes[source] == nil {
		f.lanes[source] = newLane(source)
	}
	m := &member{
		id: id, owner: owner, revision: store.KeyOf(bound), lane: f.lanes[source], share: f.lanes[source].shareOf(worker),
		changed: make(chan struct{}, 1), starting: starting,
	}
	f.members[id], m.lane.members[id] = m, m
	f.metrics.sandboxes.Set(float64(len(f.members)))
	return m
}

// Leave forgets a member whose sandbox is known to be gone.
func (f *Fleet) Leave(id string) {
	f.mu.Lock()
	m := f.members[id]
	if m == nil {
		f.mu.Unlock()
		return
	}
	delete(f.members, id)
	delete(m.lane.members, id)
	f.dropIfUnused(m.lane)
	if f.statuses[id].GetPhase() == workerv1.ActorStatus_GONE {
		delete(f.statuses, id)
	}
	f.metrics.sandboxes.Set(float64(len(f.members)))
	f.mu.Unlock()
	f.Hooks.Acknowledged(m.revision)
}

// Has reports whether id may have a sandbox.
func (f *Fleet) Has(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[id] != nil
}

// Terminate ends a sandbox, if there is one, and forgets its member. It runs to its end even if ctx does not.
func (f *Fleet) Terminate(ctx context.Context, id string) error {
	return f.terminate(ctx, &workerv1.TerminateRequest{Id: id})
}

// Purge is Terminate that also gives up the logs, for the sandbox of an object that is being deleted.
func (f *Fleet) Purge(ctx context.Context, id string, owner v1alpha1.Object) error {
	return f.terminate(ctx, &workerv1.TerminateRequest{Id: id, Purge: true, Owner: &workerv1.Owner{
		Namespace: owner.GetNamespace(), Kind: string(v1alpha1.KindOf(owner)), Name: owner.GetName(), Uid: string(owner.GetUID()),
	}})
}

func (f *Fleet) terminate(ctx context.Context, request *workerv1.TerminateRequest) error {
	id := request.GetId()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), terminateTimeout)
	defer cancel()
	if _, err := f.worker.Terminate(ctx, request); err != nil {
		return fmt.Errorf("end sandbox %s: %w", id, err)
	}
	f.Leave(id)
	return nil
}
