package fleet

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// progressInterval is how often a healthy start is reported. One that is quicker costs no write.
const progressInterval = 500 * time.Millisecond

// Activation is a Run or a Restore.
type Activation struct {
	ID string
	// Owner is the actor, or the revision for a golden build.
	Owner    store.Key
	Revision *v1alpha1.Revision
	// Job takes the place of Revision, and is its own source.
	Job *v1alpha1.AgentSandbox
	// Policy reads the persisted policy.
	Policy func() (*workerv1.Policy, error)
	// Start makes the call.
	Start func(context.Context, *workerv1.Policy) (*workerv1.ActorStatus, error)
	// Progress receives the status while it is STARTING: at once if its fetch failure changed, and otherwise seldom.
	Progress func(*workerv1.ActorStatus)
}

// RetryError is a failure of Activate that is not the fault of what was started.
type RetryError struct{ Err error }

func (e *RetryError) Error() string { return e.Err.Error() }

func (e *RetryError) Unwrap() error { return e.Err }

// Activate starts a sandbox, first ending any that was left under its id, and returns a RUNNING or a FAILED status.
// One that is RUNNING has a policy that was persisted no earlier than its start ended. The error is a *RetryError, or
// else Start's own.
func (f *Fleet) Activate(ctx context.Context, a Activation) (*workerv1.ActorStatus, error) {
	if f.Has(a.ID) {
		if err := f.Terminate(ctx, a.ID); err != nil {
			return nil, &RetryError{err}
		}
	}
	began := time.Now()
	var bound v1alpha1.Object = a.Revision
	if a.Job != nil {
		bound = a.Job
	}
	m := f.join(a.ID, a.Owner, bound, true)
	policy, err := a.Policy()
	if err != nil {
		f.Leave(a.ID)
		return nil, &RetryError{err}
	}
	f.mu.Lock()
	m.acked = max(m.acked, int64(policy.GetVersion()))
	f.mu.Unlock()
	f.Hooks.Acknowledged(m.revision)

	status, err := f.start(ctx, m, a, policy)
	running := status.GetPhase() == workerv1.ActorStatus_RUNNING
	if running {
		err = f.recheck(ctx, m, a)
	}
	switch {
	case err != nil:
		if undo := f.Terminate(ctx, a.ID); undo != nil {
			return nil, &RetryError{errors.Join(err, undo)}
		}
		return nil, err
	case !running:
		f.Leave(a.ID)
	}
	f.metrics.activations.WithLabelValues(a.Owner.Kind.Singular(), result(running)).Observe(time.Since(began).Seconds())
	return status, nil
}

// start makes the call and reports its progress meanwhile.
func (f *Fleet) start(ctx context.Context, m *member, a Activation, policy *workerv1.Policy) (*workerv1.ActorStatus, error) {
	f.mu.Lock()
	epoch, earlier := f.epoch, f.statuses[m.id]
	f.mu.Unlock()

	answered, reported := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(reported)
		f.report(m, earlier, a.Progress, answered)
	}()
	status, err := a.Start(ctx, policy)
	close(answered)
	<-reported

	f.mu.Lock()
	defer f.mu.Unlock()
	m.starting = false
	// The answer can overtake the watch, whose older statuses must not be taken for news.
	if err == nil && epoch == f.epoch && status.GetSequence() > f.statuses[m.id].GetSequence() {
		f.statuses[m.id] = status
	}
	return status, err
}

func (f *Fleet) report(m *member, earlier *workerv1.ActorStatus, progress func(*workerv1.ActorStatus), answered <-chan struct{}) {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	var last *workerv1.ActorStatus
	for {
		due := false
		select {
		case <-answered:
			return
		case <-ticker.C:
			due = true
		case <-m.changed:
		}
		status := f.Status(m.id)
		if status == earlier || status == last || status.GetPhase() != workerv1.ActorStatus_STARTING {
			continue
		}
		if due || !proto.Equal(status.GetFetchFailure(), last.GetFetchFailure()) {
			last = status
			progress(status)
		}
	}
}

// recheck installs whatever was persisted during the start.
func (f *Fleet) recheck(ctx context.Context, m *member, a Activation) error {
	policy, err := a.Policy()
	if err == nil && int64(policy.GetVersion()) > f.Acknowledged(m.id) {
		err = f.apply(ctx, m, func() *workerv1.Policy { return policy })
		f.Hooks.Acknowledged(m.revision)
	}
	if err != nil {
		return &RetryError{err}
	}
	return nil
}
