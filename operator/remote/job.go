package remote

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/operator/streams"
)

// Usage is control.Client.Usage for a cluster.
func (c *Cluster) Usage(ctx context.Context, namespace string) (model.Report, error) {
	return streams.Usage(ctx, c.config, namespace)
}

// JobLogs writes the output of a job's pod to out. With follow, it waits for the job to start and returns at its end.
func (c *Cluster) JobLogs(ctx context.Context, namespace, name string, follow bool, out io.Writer) error {
	if _, err := c.podOfJob(ctx, namespace, name, follow); err != nil {
		return err
	}
	core, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return fmt.Errorf("make a client for %s: %w", c.config.Host, err)
	}
	logs, err := core.Pods(namespace).GetLogs(name, &corev1.PodLogOptions{Container: v1alpha1.JobContainer, Follow: follow}).Stream(ctx)
	if err != nil {
		return fmt.Errorf("read the logs of the job's pod: %w", err)
	}
	defer logs.Close()
	_, err = io.Copy(out, logs)
	return err
}

// podOfJob returns the key of the pod of a job that has started. With wait, it waits for that.
func (c *Cluster) podOfJob(ctx context.Context, namespace, name string, wait bool) (store.Key, error) {
	started := func(obj v1alpha1.Object) bool {
		job := obj.(*v1alpha1.AgentSandbox)
		return job.Status.Phase == v1alpha1.SandboxRunning || job.Finished()
	}
	pod := store.Key{Kind: streams.KindPod, Namespace: namespace, Name: name}
	job, err := c.Control.Get(ctx, v1alpha1.KindAgentSandbox, namespace, name)
	switch {
	case err != nil || started(job):
		return pod, err
	case !wait:
		return pod, fmt.Errorf("%s has not started: `sluice describe %[1]s` says why, and -f waits for it", store.KeyOf(job))
	}
	err = c.Control.Watch(ctx, v1alpha1.KindAgentSandbox, namespace, name, func(event control.Event) error {
		if event.Deleted || started(event.Object) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return pod, err
}
