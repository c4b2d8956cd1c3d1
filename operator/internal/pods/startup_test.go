package pods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAFetchIsBlamedOnlyForAContainerThatItCanHaveHeldUp(t *testing.T) {
	failedAt := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	before, after := metav1.NewTime(failedAt.Add(-time.Minute)), metav1.NewTime(failedAt.Add(time.Minute))
	exited := func(code int32, reason string, start metav1.Time) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, StartedAt: start}}
	}
	running := func(start metav1.Time) corev1.ContainerState {
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: start}}
	}
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
	type containers = []corev1.ContainerStatus
	for name, c := range map[string]struct {
		init, main             containers
		keepsFailing, deleting bool
		want                   bool
	}{
		"it crashed":                  {main: containers{{State: exited(3, "Error", before)}}, want: true},
		"an init container crashed":   {init: containers{{State: exited(3, "Error", before)}}, main: containers{{State: waiting}}, want: true},
		"it is backing off":           {main: containers{{State: waiting, LastTerminationState: exited(3, "Error", before)}}, want: true},
		"it keeps trying":             {main: containers{{State: running(before)}}, keepsFailing: true, want: true},
		"it is slow after one miss":   {main: containers{{State: running(before)}}},
		"it ran out of memory":        {main: containers{{State: exited(137, "OOMKilled", before)}}},
		"its command does not exist":  {main: containers{{State: exited(128, "StartError", before)}}},
		"it finished":                 {main: containers{{State: exited(0, "Completed", before)}}},
		"it is being deleted":         {main: containers{{State: exited(143, "Error", before)}}, deleting: true},
		"it crashed after the fetch":  {init: containers{{State: exited(0, "Completed", before), Ready: true}}, main: containers{{State: exited(1, "Error", after)}}},
		"it hangs after the fetch":    {main: containers{{State: running(after)}}, keepsFailing: true},
		"another's image is the wait": {main: containers{{State: running(before), Ready: true}, {State: waiting}}, keepsFailing: true},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{InitContainerStatuses: c.init, ContainerStatuses: c.main}}
		if c.deleting {
			pod.DeletionTimestamp = &after
		}
		last := &workerv1.ActorStatus{Pod: &workerv1.Pod{KeepsFailing: c.keepsFailing, FailedAt: timestamppb.New(failedAt)}}
		assert.False(t, blamed(pod, last), "%s, with no failed fetch", name)
		last.FetchFailure = &workerv1.FetchFailure{}
		assert.Equal(t, c.want, blamed(pod, last), name)
	}
}

func TestAPodWithoutProbesMustStayReadyToCountAsStarted(t *testing.T) {
	now := time.Now()
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{ReadinessProbe: &corev1.Probe{}}, {}}}}
	_, ready := untilStarted(pod, now)
	assert.False(t, ready)

	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}}
	wait, ready := untilStarted(pod, now.Add(time.Second))
	assert.True(t, ready)
	assert.Equal(t, unprobedStartup-time.Second, wait)

	pod.Spec.Containers[1].StartupProbe = &corev1.Probe{}
	wait, _ = untilStarted(pod, now)
	assert.Zero(t, wait)
}
