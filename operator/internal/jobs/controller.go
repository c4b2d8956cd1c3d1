// Package jobs owns the life of an AgentSandbox: what it waits for, its one run, its deadline and its time to live.
//
// A job never runs twice, because the fact of its launch is stored before its workload can run. A launched job of
// which no trace is found has failed.
package jobs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	// lastRetry bounds the wait between tries of a launch that has not happened.
	lastRetry = time.Minute
	// recheckEvery is how soon a change that nothing announces is undone, such as the deletion of a NetworkPolicy.
	recheckEvery = time.Minute
)

// Runner runs jobs: on this machine's worker, or as pods. Each method can be repeated.
type Runner interface {
	// Launch calls commit, with the pod's UID if there is one, and lets the workload run only if that succeeds.
	// Without a commit it returns what holds the job up.
	Launch(ctx context.Context, job *v1alpha1.AgentSandbox, commit func(types.UID) error) (Progress, error)
	// Follow returns how far a launched job has come.
	Follow(ctx context.Context, job *v1alpha1.AgentSandbox) (Progress, error)
	// Recipients returns all that must have the job's grants before they count as applied.
	Recipients(job *v1alpha1.AgentSandbox) delivery.States
	// Stop ends the workload and keeps its logs.
	Stop(ctx context.Context, job *v1alpha1.AgentSandbox) error
	// Remove leaves nothing of the job. Unless gone is true, Changed is called once it may be.
	Remove(ctx context.Context, job *v1alpha1.AgentSandbox) (gone bool, err error)
}

// Controller reconciles jobs.
type Controller struct {
	store   store.Store
	runner  Runner
	queue   *queue.Queue
	backOff *backoff.PerKey[store.Key]
}

// NewController returns a controller that needs Observe called for each change of the store. firstRetry is the wait
// after a launch that did not happen, and doubles.
func NewController(s store.Store, runner Runner, log *slog.Logger, firstRetry time.Duration) *Controller {
	c := &Controller{store: s, runner: runner, backOff: &backoff.PerKey[store.Key]{Policy: backoff.Policy{First: firstRetry, Max: lastRetry}}}
	c.queue = queue.New("job", log, c.reconcile)
	return c
}

// Run works until ctx ends. The jobs go on.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx) }

// Changed says that the runner has news of an object, which may be of any kind.
func (c *Controller) Changed(key store.Key) {
	if key.Kind == v1alpha1.KindAgentSandbox {
		c.queue.Add(key)
	}
}

// Observe queues the work that a change causes.
func (c *Controller) Observe(change store.Change) {
	key := store.KeyOf(change.Object())
	switch job, isJob := change.Object().(*v1alpha1.AgentSandbox); {
	case key.Kind == v1alpha1.KindSecret, key.Kind == v1alpha1.KindModelGateway:
		for _, job := range store.Select[*v1alpha1.AgentSandbox](c.store, store.Referrers(key)) {
			c.queue.Add(store.KeyOf(job))
		}
	case !isJob:
	case change.SpecChanged() && job.DeletionTimestamp != nil:
		c.queue.Interrupt(key)
	case change.SpecChanged(), !equality.Semantic.DeepEqual(change.Old.(*v1alpha1.AgentSandbox).Status.Grants, job.Status.Grants):
		c.queue.Add(key)
	}
}

func (c *Controller) reconcile(ctx context.Context, key store.Key) error {
	job := store.Get[*v1alpha1.AgentSandbox](c.store, key)
	switch {
	case job == nil:
		c.backOff.Forget(key)
		return nil
	case job.DeletionTimestamp != nil:
		gone, err := c.runner.Remove(ctx, job)
		if gone {
			_, err = store.Mutate(ctx, c.store, job, store.Unhold)
		}
		return err
	}
	job, err := store.Mutate(ctx, c.store, job, store.Hold)
	if err == nil && job.Status.StartTime == nil {
		job, err = c.show(ctx, job, Waiting(condition.Preparing("preparing the job")))
	}
	if err == nil && !job.Finished() {
		job, err = c.advance(ctx, job)
	}
	if err != nil || !job.Finished() {
		return err
	}
	return c.retire(ctx, job)
}

// advance takes a job that has not ended as far as it can go now.
func (c *Controller) advance(ctx context.Context, job *v1alpha1.AgentSandbox) (_ *v1alpha1.AgentSandbox, err error) {
	key, limit := store.KeyOf(job), Deadline(job)
	overdue := func() bool { return !limit.IsZero() && !time.Now().Before(limit) }
	var progress Progress
	switch {
	case job.Status.Launched:
		progress, err = c.runner.Follow(ctx, job)
	case !overdue():
		progress, err = c.launch(ctx, job, limit)
	}
	// An exit stands however late it is read, so a job that could not be read is not overdue yet.
	unread := job.Status.Launched && err != nil && progress.Phase != v1alpha1.SandboxRunning
	if progress.ExitCode == nil && !unread && overdue() {
		progress, err = Overdue(job), c.runner.Stop(ctx, job)
	}
	if !limit.IsZero() && !overdue() {
		c.queue.AddAfter(key, time.Until(limit))
	}
	if err != nil {
		return job, err
	}
	c.queue.AddAfter(key, recheckEvery)
	// What a runner has told of a job's end must be stored even during a shutdown.
	return c.show(context.WithoutCancel(ctx), job, progress)
}

func (c *Controller) launch(ctx context.Context, job *v1alpha1.AgentSandbox, limit time.Time) (Progress, error) {
	if obstacle := obstacleOf(c.store, job); obstacle != nil {
		return blocked(obstacle), nil
	}
	if !limit.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, limit)
		defer cancel()
	}
	committed := false
	var obstacle *failure.Error
	progress, err := c.runner.Launch(ctx, job, func(pod types.UID) error {
		// A pull can take many minutes. The runner still works from the job as it was, so both must be fit to run.
		latest, err := store.Latest(c.store, job)
		if err != nil {
			return err
		}
		if obstacle = cmp.Or(obstacleOf(c.store, latest), obstacleOf(c.store, job)); obstacle != nil {
			return obstacle
		}
		_, err = store.MutateStatus(ctx, c.store, job, func(job *v1alpha1.AgentSandbox) { job.Status.Launched, job.Status.PodUID = true, pod })
		committed = err == nil
		return err
	})
	if obstacle != nil {
		progress, err = blocked(obstacle), nil
	}
	if key := store.KeyOf(job); err == nil && !committed {
		c.queue.AddAfter(key, c.backOff.When(key))
	}
	return progress, err
}

// retire looks after a job that has ended.
func (c *Controller) retire(ctx context.Context, job *v1alpha1.AgentSandbox) error {
	if err := c.runner.Stop(ctx, job); err != nil {
		return err
	}
	// The outcome holds for every later generation, since no edit runs the job again.
	job, err := store.MutateStatus(ctx, c.store, job, func(job *v1alpha1.AgentSandbox) {
		for i := range job.Status.Conditions {
			job.Status.Conditions[i].ObservedGeneration = job.Generation
		}
	})
	ttl := job.Spec.TTLSecondsAfterFinished
	if err != nil || ttl == nil || job.Status.CompletionTime == nil {
		return err
	}
	if left := time.Until(job.Status.CompletionTime.Add(time.Duration(*ttl) * time.Second)); left > 0 {
		c.queue.AddAfter(store.KeyOf(job), left)
		return nil
	}
	return c.store.Delete(ctx, store.KeyOf(job), job.UID)
}

// Deadline returns when a job must have ended, or zero for never.
func Deadline(job *v1alpha1.AgentSandbox) time.Time {
	if job.Spec.ActiveDeadlineSeconds == nil || job.Status.StartTime == nil {
		return time.Time{}
	}
	return job.Status.StartTime.Add(time.Duration(*job.Spec.ActiveDeadlineSeconds) * time.Second)
}

// Overdue is the end of a job that has passed its deadline. It keeps what was known to hold the job up.
func Overdue(job *v1alpha1.AgentSandbox) Progress {
	last := condition.Of(job.Status.Conditions)
	progress := Failure(v1alpha1.ReasonDeadlineExceeded, fmt.Sprintf("the job was active for longer than its %d seconds", *job.Spec.ActiveDeadlineSeconds))
	if last.Reason != v1alpha1.ReasonReady && last.Reason != v1alpha1.ReasonPreparing {
		progress.Message += ": " + last.Message
	}
	progress.FetchReason, progress.FetchMessage = last.FetchReason, last.FetchMessage
	return progress
}

func now() *metav1.MicroTime { return new(metav1.NewMicroTime(time.Now().Truncate(time.Microsecond))) }
