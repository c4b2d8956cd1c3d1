package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/operator/internal/pods"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// jobRunner runs each job as a pod of the same name, beside a NetworkPolicy.
type jobRunner struct {
	objects      objectAPI
	store        store.Reader
	pods         *pods.Controller
	runtimeClass string
	proxyPort    uint16

	mu sync.Mutex
	// admitted is what this leader has made of each running job's NetworkPolicy.
	admitted map[types.UID]delivery.State
}

// Launch implements jobs.Runner. A pod starts no container before the job's status names it.
func (r *jobRunner) Launch(ctx context.Context, job *v1alpha1.AgentSandbox, commit func(types.UID) error) (jobs.Progress, error) {
	refused := func(format string, args ...any) (jobs.Progress, error) {
		return jobs.Waiting(condition.Readiness{Reason: v1alpha1.ReasonPodRefused, Message: fmt.Sprintf(format, args...)}), ctx.Err()
	}
	switch existing, err := r.named(ctx, r.objects.live, job); {
	case err != nil:
		return jobs.Progress{}, err
	case existing != nil && !metav1.IsControlledBy(existing, job):
		return refused("pod/%s already exists: delete it, or give the job another name", job.Name)
	case existing != nil:
		// It may be from a launch that was interrupted, or anyone's.
		return jobs.Waiting(condition.Preparing("replacing a pod that never ran")), r.objects.remove(ctx, existing)
	}
	if err := r.admit(ctx, job); err != nil {
		return refused("%v", err)
	}
	pod := jobPod(job, r.runtimeClass, time.Now())
	if err := r.objects.cached.Create(ctx, pod); err != nil {
		return refused("create the pod: %v", err)
	}
	return podProgress(job, pod, nil), commit(pod.UID)
}

// admit brings a job's NetworkPolicy to its persisted grants.
func (r *jobRunner) admit(ctx context.Context, job *v1alpha1.AgentSandbox) error {
	var backend *v1alpha1.GatewayBackend
	if ref, ok := job.Spec.GatewayRoute(); ok {
		if gateway := grants.Gateway(r.store, job, ref.Gateway); gateway != nil {
			backend = gateway.Status.Backend
		}
	}
	wanted, err := jobNetworkPolicy(job, backend, r.proxyPort)
	if err == nil {
		err = r.objects.apply(ctx, wanted)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.admitted[job.UID]
	if state.Err = err; err == nil {
		state.Acknowledged = job.Status.Grants.Version
	}
	r.admitted[job.UID] = state
	return err
}

// Recipients implements jobs.Runner.
func (r *jobRunner) Recipients(job *v1alpha1.AgentSandbox) delivery.States {
	states := r.pods.Recipients(job)
	if !job.Status.Launched || job.Finished() || job.DeletionTimestamp != nil {
		return states
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	network := r.admitted[job.UID]
	network.Owner, network.Bound = store.Beside(job, "NetworkPolicy", networkPolicyName(job)), store.KeyOf(job)
	return append(states, network)
}

// Follow implements jobs.Runner.
func (r *jobRunner) Follow(ctx context.Context, job *v1alpha1.AgentSandbox) (jobs.Progress, error) {
	pod, err := r.own(ctx, job)
	if err != nil || pod == nil {
		return podProgress(job, nil, nil), err
	}
	if !ended(pod) && pod.DeletionTimestamp == nil {
		err = r.admit(ctx, job)
	}
	return podProgress(job, pod, r.pods.FetchFailure(pod)), err
}

// Stop implements jobs.Runner. A pod that has run is ended through its own deadline, which keeps its logs. It has no
// egress meanwhile, as its job has ended.
func (r *jobRunner) Stop(ctx context.Context, job *v1alpha1.AgentSandbox) error {
	r.forget(job)
	pod, err := r.named(ctx, r.objects.cached, job)
	if pod == nil || ended(pod) || pod.DeletionTimestamp != nil || !madeFor(pod, job) {
		return err
	}
	if pod.Status.Phase == corev1.PodPending {
		return r.objects.remove(ctx, pod)
	}
	// The kubelet counts from when it took the pod, which may be long after the job began. The UID spares a later pod.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"activeDeadlineSeconds":1}}`, pod.UID)
	if err := client.IgnoreNotFound(r.objects.cached.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch))); err != nil {
		return fmt.Errorf("end the job's pod: %w", err)
	}
	return nil
}

// Remove implements jobs.Runner. The NetworkPolicy goes last, so that no pod runs without it.
func (r *jobRunner) Remove(ctx context.Context, job *v1alpha1.AgentSandbox) (gone bool, err error) {
	r.forget(job)
	pod, err := r.named(ctx, r.objects.live, job)
	if err != nil {
		return false, err
	}
	if pod != nil && madeFor(pod, job) {
		return false, r.objects.remove(ctx, pod)
	}
	err = r.objects.remove(ctx, &networkingv1.NetworkPolicy{ObjectMeta: jobMeta(job, networkPolicyName(job))})
	return err == nil, err
}

func (r *jobRunner) forget(job *v1alpha1.AgentSandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.admitted, job.UID)
}

func madeFor(pod *corev1.Pod, job *v1alpha1.AgentSandbox) bool {
	return pod.UID == job.Status.PodUID || job.Status.PodUID == "" && metav1.IsControlledBy(pod, job)
}

// own returns a launched job's pod, or nil if it is gone, which only the API server itself can say.
func (r *jobRunner) own(ctx context.Context, job *v1alpha1.AgentSandbox) (*corev1.Pod, error) {
	for _, reader := range []client.Reader{r.objects.cached, r.objects.live} {
		if pod, err := r.named(ctx, reader, job); err != nil || pod != nil && pod.UID == job.Status.PodUID {
			return pod, err
		}
	}
	return nil, nil
}

// named returns the pod that has a job's name, or nil.
func (r *jobRunner) named(ctx context.Context, reader client.Reader, job *v1alpha1.AgentSandbox) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if err := reader.Get(ctx, client.ObjectKeyFromObject(job), pod); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the job's pod: %w", err)
	}
	return pod, nil
}
