package pods

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// unprobedStartup is how long a pod must stay Ready to count as started, if a container has no probe. The kubelet
// calls such a container ready the moment that it runs, which is before its first fetch.
const unprobedStartup = 30 * time.Second

const startSlack = 2 * time.Second

// report makes a pod's StartupFetchFailed condition agree with its worker and its containers.
func (c *Controller) report(ctx context.Context, key store.Key) error {
	c.mu.Lock()
	known := c.pods[key.Namespace][key.Name]
	if known == nil {
		c.mu.Unlock()
		return nil
	}
	pod, last, sandboxes := known.Pod, c.lastStatus(known), c.sandboxesOf(known.Pod)
	_, ofJob := c.jobOf(pod)
	if ofJob {
		c.Changed(jobKey(pod))
	}
	c.mu.Unlock()

	if err := c.show(ctx, pod, last); err != nil {
		return err
	}
	wait, ready := untilStarted(pod, time.Now())
	// A job's start-up lasts as long as it runs.
	if !ready || len(sandboxes) == 0 || ofJob {
		return nil
	}
	if wait > 0 {
		c.reports.AddAfter(key, wait)
		return nil
	}
	for _, s := range sandboxes {
		if err := c.endStartup(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// lastStatus is nil if no worker has spoken of the pod. It needs the lock.
func (c *Controller) lastStatus(known *tracked) *workerv1.ActorStatus {
	last := known.final
	for _, s := range c.sandboxesOf(known.Pod) {
		last = s.status
	}
	return last
}

// show writes the condition. A pod that was never blamed gets none. last is nil if no worker has spoken of the pod.
func (c *Controller) show(ctx context.Context, pod *corev1.Pod, last *workerv1.ActorStatus) error {
	shown := conditionOf(pod, v1alpha1.PodConditionStartupFetchFailed)
	next := corev1.PodCondition{Type: v1alpha1.PodConditionStartupFetchFailed, Status: corev1.ConditionFalse, Reason: v1alpha1.ReasonNoFailedFetch}
	switch failure := last.GetFetchFailure(); {
	case blamed(pod, last):
		next.Status, next.Reason, next.Message = corev1.ConditionTrue, printable.Line(failure.GetReason()), printable.Text(failure.GetMessage())
	case shown.Status != corev1.ConditionTrue:
		return nil
	case !succeeded(pod) && (last == nil || pod.DeletionTimestamp != nil):
		return nil
	}
	if next.Status == shown.Status && next.Reason == shown.Reason && next.Message == shown.Message {
		return nil
	}
	if next.LastTransitionTime = shown.LastTransitionTime; next.Status != shown.Status {
		next.LastTransitionTime = metav1.Now()
	}
	if err := c.API.SetCondition(ctx, pod, next); err != nil {
		return fmt.Errorf("write the condition %s: %w", next.Type, err)
	}
	if next.Status == corev1.ConditionTrue {
		c.API.Warn(pod, v1alpha1.ReasonStartupFetchFailed, next.Message)
	}
	return nil
}

func (c *Controller) endStartup(ctx context.Context, s *sandbox) error {
	c.mu.Lock()
	// A worker that comes back is listed anew, which queues its pods.
	due := !s.started && s.node.reachable
	c.mu.Unlock()
	if !due {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.CallTimeout)
	defer cancel()
	if _, err := s.node.Client.EndStartup(ctx, &workerv1.EndStartupRequest{Id: s.id}); err != nil && status.Code(err) != codes.NotFound {
		return fmt.Errorf("tell worker %s that the pod has started: %w", s.node.Name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.started = true
	return nil
}

// blamed reports whether a failed fetch is what keeps a pod from starting.
func blamed(pod *corev1.Pod, last *workerv1.ActorStatus) bool {
	if last.GetFetchFailure() == nil || succeeded(pod) || pod.DeletionTimestamp != nil {
		return false
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if container.Ready {
			continue
		}
		exit := container.State.Terminated
		if exit == nil {
			exit = container.LastTerminationState.Terminated
		}
		running := container.State.Running
		if crashed(exit) && failedSince(last, exit.StartedAt) || running != nil && last.GetPod().GetKeepsFailing() && failedSince(last, running.StartedAt) {
			return true
		}
	}
	return false
}

// failedSince reports whether a container that started at a time can have made the fetch. Both times are the node's,
// in whole seconds, and the runtime may note a start a moment after the process has begun.
func failedSince(last *workerv1.ActorStatus, start metav1.Time) bool {
	return !last.GetPod().GetFailedAt().AsTime().Add(startSlack).Before(start.Time)
}

// crashed reports whether a container ran and then failed, for a cause that the kubelet does not know.
func crashed(exit *corev1.ContainerStateTerminated) bool {
	return exit != nil && exit.ExitCode != 0 && exit.Reason == "Error"
}

func succeeded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || conditionOf(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// untilStarted returns how much longer a pod that is ready must stay so before its start-up is over.
func untilStarted(pod *corev1.Pod, now time.Time) (wait time.Duration, ready bool) {
	readiness := conditionOf(pod, corev1.PodReady)
	if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.ReadinessProbe == nil && c.StartupProbe == nil }) {
		wait = readiness.LastTransitionTime.Add(unprobedStartup).Sub(now)
	}
	return wait, readiness.Status == corev1.ConditionTrue
}

func conditionOf(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, found := range pod.Status.Conditions {
		if found.Type == conditionType {
			return found
		}
	}
	return corev1.PodCondition{}
}
