package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// MaxInFlight is the most policy updates that one source has under way on one worker.
const MaxInFlight = 16

const (
	firstRetry = 5 * time.Millisecond
	// A sandbox that is being prepared can appear at any moment, and then has a stale policy until the next try.
	lastRetryWhileStarting = 100 * time.Millisecond
	lastRetry              = 10 * time.Second
)

var errNotYet = errors.New("its sandbox is still being prepared")

// lane is the members of one source and their share of the worker's attention.
type lane struct {
	source types.UID
	// shares is by the worker's name, so that one which hangs takes no slot from the others.
	shares map[string]*share

	members map[string]*member
	// sending counts the goroutines that deliver, and delivered names the revisions that they have served.
	sending   int
	delivered sets.Set[store.Key]
}

func newLane(source types.UID) *lane {
	return &lane{source: source, shares: map[string]*share{}, members: map[string]*member{}, delivered: sets.New[store.Key]()}
}

// share bounds the updates of one source on one worker.
type share struct {
	slots *semaphore.Weighted
	// retrySlots keeps half of the slots from members that have failed before.
	retrySlots *semaphore.Weighted
}

func (l *lane) shareOf(worker string) *share {
	if l.shares[worker] == nil {
		l.shares[worker] = &share{slots: semaphore.NewWeighted(MaxInFlight), retrySlots: semaphore.NewWeighted(MaxInFlight / 2)}
	}
	return l.shares[worker]
}

func (f *Fleet) dropIfUnused(l *lane) {
	if len(l.members) == 0 && l.sending == 0 && f.lanes[l.source] == l {
		delete(f.lanes, l.source)
	}
}

// Standing is how far one member has come.
type Standing struct {
	ID       string
	Owner    store.Key
	Revision store.Key
	// Acknowledged is the version that it has at least, and Reported the one in its status.
	Acknowledged, Reported int64
	// Err is why the last update failed.
	Err error
}

// Members returns the standing of every sandbox of a source.
func (f *Fleet) Members(source types.UID) []Standing {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.lanes[source]
	if l == nil {
		return nil
	}
	all := make([]Standing, 0, len(l.members))
	for id, m := range l.members {
		all = append(all, Standing{
			ID: id, Owner: m.owner, Revision: m.revision, Err: m.lastErr,
			Acknowledged: m.acked, Reported: int64(f.statuses[id].GetPolicyVersion()),
		})
	}
	return all
}

// Acknowledged returns the version that a member has at least.
func (f *Fleet) Acknowledged(id string) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[id]; m != nil {
		return m.acked
	}
	return 0
}

// Push starts to deliver a policy to the member that to describes, unless it has it. Hooks tell the outcome.
func (f *Fleet) Push(to Standing, policy *workerv1.Policy) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.members[to.ID]
	if m == nil || m.revision != to.Revision || m.acked >= int64(policy.GetVersion()) {
		return
	}
	if policy.GetVersion() >= m.want.GetVersion() {
		m.want = policy
	}
	if !m.sending {
		m.sending = true
		m.lane.sending++
		f.background.Go(func() { f.deliver(m) })
	}
}

// deliver sends the newest policy until the member has it or an update fails.
func (f *Fleet) deliver(m *member) {
	var err error
	f.mu.Lock()
	for err == nil && f.members[m.id] == m && m.acked < int64(m.want.GetVersion()) {
		f.mu.Unlock()
		err = f.apply(f.life, m, func() *workerv1.Policy { return m.want })
		f.mu.Lock()
	}
	l := m.lane
	m.sending = false
	l.sending--
	l.delivered.Insert(m.revision)
	var served []store.Key
	if l.sending == 0 {
		served = l.delivered.UnsortedList()
		l.delivered.Clear()
		f.dropIfUnused(l)
	}
	delay := firstRetry << min(m.failures, 16)
	f.mu.Unlock()

	switch {
	case errors.Is(err, errNotYet):
		f.Hooks.Retry(m.revision, min(delay, lastRetryWhileStarting))
	case err != nil && f.life.Err() == nil:
		f.log.Warn("policy update failed", "namespace", m.owner.Namespace, "object", m.owner.String(), "error", err)
		f.Hooks.Retry(m.revision, min(delay, lastRetry))
	}
	for _, revision := range served {
		f.Hooks.Acknowledged(revision)
	}
}

// apply makes one update once the lane has room. It then calls newest, with the lock held, for the policy to send.
func (f *Fleet) apply(ctx context.Context, m *member, newest func() *workerv1.Policy) error {
	slots := []*semaphore.Weighted{m.share.slots}
	f.mu.Lock()
	if m.failures > 0 {
		slots = []*semaphore.Weighted{m.share.retrySlots, m.share.slots}
	}
	f.mu.Unlock()
	for _, slot := range slots {
		if err := slot.Acquire(ctx, 1); err != nil {
			return err
		}
		defer slot.Release(1)
	}

	// Read before the call: a NOT_FOUND can be older than the end of the start.
	f.mu.Lock()
	policy, starting := newest(), m.starting
	f.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, f.pushTimeout)
	defer cancel()
	began := time.Now()
	_, err := f.worker.ApplyPolicy(ctx, &workerv1.ApplyPolicyRequest{Id: m.id, Policy: policy})
	switch gone := status.Code(err) == codes.NotFound; {
	case gone && starting:
		err = errNotYet
	case gone:
		err = nil
	case err != nil:
		err = fmt.Errorf("the worker did not acknowledge: %s", status.Convert(err).Message())
	}
	if !errors.Is(err, errNotYet) {
		f.metrics.pushes.WithLabelValues(result(err == nil)).Observe(time.Since(began).Seconds())
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if m.lastErr = err; err != nil {
		m.failures++
		return err
	}
	m.failures, m.acked = 0, max(m.acked, int64(policy.GetVersion()))
	return nil
}
