package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// pullFaults are the kubelet's reasons for a container whose image it cannot get.
var pullFaults = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable"}

// podProgress reads a job's progress from its pod, which is nil if it is gone. fetch is a failed fetch, or nil.
func podProgress(job *v1alpha1.AgentSandbox, pod *corev1.Pod, fetch *workerv1.FetchFailure) jobs.Progress {
	if pod == nil || pod.DeletionTimestamp != nil && !ended(pod) {
		return jobs.Lost("the job's pod was deleted or evicted")
	}
	var state corev1.ContainerState
	for _, container := range pod.Status.ContainerStatuses {
		state = container.State
	}
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return jobs.Success()
	case pod.Status.Phase == corev1.PodFailed:
		return podFailure(job, pod, state.Terminated, fetch)
	case pod.Status.Phase == corev1.PodRunning:
		return jobs.Running(fetch)
	case state.Waiting != nil && slices.Contains(pullFaults, state.Waiting.Reason):
		return jobs.Waiting(condition.Readiness{Reason: v1alpha1.ReasonImagePullFailed, Message: state.Waiting.Message})
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return jobs.Waiting(condition.Readiness{Reason: v1alpha1.ReasonNoCapacity, Message: c.Message})
		}
	}
	return jobs.Waiting(condition.Preparing("waiting for pod/" + pod.Name + " to start"))
}

func podFailure(job *v1alpha1.AgentSandbox, pod *corev1.Pod, exit *corev1.ContainerStateTerminated, fetch *workerv1.FetchFailure) jobs.Progress {
	switch {
	case pod.Status.Reason == v1alpha1.ReasonDeadlineExceeded && job.Spec.ActiveDeadlineSeconds != nil:
		return jobs.Overdue(job)
	case exit == nil || pod.Status.Reason != "":
		return jobs.Failure(v1alpha1.ReasonSandboxFailed, fmt.Sprintf("the pod failed: %s: %s", cmp.Or(pod.Status.Reason, "no reason given"), pod.Status.Message))
	case exit.Reason == "ContainerStatusUnknown":
		return jobs.Lost("the node no longer has the job's container")
	}
	progress := jobs.Failure(v1alpha1.ReasonContainerExited, fmt.Sprintf("container %q exited with code %d", v1alpha1.JobContainer, exit.ExitCode))
	progress.ExitCode = &exit.ExitCode
	if output := strings.TrimSpace(exit.Message); exit.Reason != "Error" {
		progress.Message += fmt.Sprintf(" (%s) %q", exit.Reason, output)
	} else if output != "" {
		progress.Message += fmt.Sprintf("; its last output was %q", output)
	}
	if fetch != nil && exit.Reason == "Error" {
		progress.Readiness = condition.FetchFailed(fetch.GetReason(), fetch.GetMessage()+"; "+progress.Message)
	}
	return progress
}
