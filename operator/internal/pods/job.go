package pods

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func jobKey(pod *corev1.Pod) store.Key { return store.Beside(pod, v1alpha1.KindAgentSandbox, pod.Name) }

// jobOf returns the job that has recorded a pod as its own, or else one that may be about to. Anyone can copy a pod's
// labels, annotations and owner, so only the UID in the job's status, which the operator alone writes, earns its grants.
func (c *Controller) jobOf(pod *corev1.Pod) (job *v1alpha1.AgentSandbox, recorded bool) {
	switch job = store.Get[*v1alpha1.AgentSandbox](c.Store, jobKey(pod)); {
	case job == nil:
	case job.Status.PodUID == "" && metav1.IsControlledBy(pod, job):
		return job, false
	case job.Status.PodUID != "" && job.Status.PodUID == pod.UID:
		return job, true
	}
	return nil, false
}

// FetchFailure returns the fetch that a job's running pod keeps failing, or that stood failed at its end, or nil.
func (c *Controller) FetchFailure(pod *corev1.Pod) *workerv1.FetchFailure {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.pods[pod.Namespace][pod.Name]
	if known == nil || known.UID != pod.UID {
		return nil
	}
	if last := c.lastStatus(known); finished(pod) || last.GetPod().GetKeepsFailing() {
		return last.GetFetchFailure()
	}
	return nil
}

// Recipients returns the version of a job's grants that each sandbox of its pod is known to have. A sandbox that comes
// later reads the persisted grants before it starts.
func (c *Controller) Recipients(job *v1alpha1.AgentSandbox) (states delivery.States) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, sandboxes := store.KeyOf(job), c.byPod[string(job.Status.PodUID)]
	known := c.pods[job.Namespace][job.Name]
	if job.Status.PodUID == "" || known != nil && known.UID == job.Status.PodUID && finished(known.Pod) {
		return nil
	}
	if len(sandboxes) == 0 && known != nil && known.UID == job.Status.PodUID && c.mayHaveSandbox(known.Pod) {
		return delivery.States{{Owner: key, Bound: key}}
	}
	for _, s := range sandboxes {
		state := delivery.State{Owner: key, Bound: key}
		if c.current(s) {
			state.Acknowledged = s.issued.Version
		}
		states = append(states, state)
	}
	return states
}
