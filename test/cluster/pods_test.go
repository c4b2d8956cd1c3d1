//go:build cluster

package cluster

import (
	"bufio"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// podOrdinary serves a volume at its pod IP alone and another at localhost alone. Its finalizer keeps its last status.
const podOrdinary = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {index.html: from a ConfigMap}}
---
{apiVersion: v1, kind: Service, metadata: {name: site}, spec: {selector: {app: site}, ports: [{port: 80, targetPort: 8080}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: site, labels: {app: site}, finalizers: [sluice.dev/test]}
spec:
  runtimeClassName: sluice
  terminationGracePeriodSeconds: 120
  volumes: [{name: site, configMap: {name: site}}, {name: scratch, emptyDir: {}}]
  initContainers:
    - name: prepare
      image: IMAGE
      command: [sh, -c, echo -n from an init container >/scratch/index.html]
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  containers:
    - name: app
      image: IMAGE
      env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      command:
        - sh
        - -c
        - |
          trap 'echo -n goodbye >/dev/termination-log; exit 0' TERM
          httpd -f -p 127.0.0.1:8081 -h /scratch &
          httpd -f -v -p $POD_IP:8080 -h /site &
          wait
      volumeMounts: [{name: site, mountPath: /site}, {name: scratch, mountPath: /scratch}]
      startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 100}
      readinessProbe: {exec: {command: [test, -e, /scratch/index.html]}, periodSeconds: 2, timeoutSeconds: 30}
`

func TestPodWorksAsUnderRunc(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	c.Apply("---" + strings.ReplaceAll(podOrdinary, "IMAGE", kube.Image))
	t.Cleanup(func() { c.Kubectl("patch", "pod", "site", "--patch", `{"metadata": {"finalizers": null}}`) })
	pod := c.AwaitPod("site")

	t.Run("pod IP, with the caller's address in its logs", func(t *testing.T) {
		_, body := kube.Fetch(podURL(pod, "/no-such-page"))
		assert.Contains(t, body, "404")
		c.With(t).Eventually("the caller is logged", func() bool {
			return regexp.MustCompile(`10\.200\.0\.1:\d+: response:404`).MatchString(c.Logs("site", "app"))
		})
	})
	t.Run("Service and volume", func(t *testing.T) {
		c.With(t).Eventually("the Service answers", func() bool {
			_, body := kube.Fetch("http://site." + c.Namespace + ".svc.cluster.local")
			return body == "from a ConfigMap"
		})
	})
	t.Run("exec", func(t *testing.T) {
		command := c.KubectlCommand("exec", "--stdin", "--container", "app", "site", "--", "sh", "-c", "dmesg; cat; exit 7")
		command.Stdin = strings.NewReader("typed")
		result := c.With(t).Try(command)
		assert.Regexp(t, "(?s)gVisor.*typed$", result.Stdout)
		assert.Equal(t, 7, result.Code)
	})
	t.Run("port-forward to localhost", func(t *testing.T) {
		forward := c.KubectlCommand("port-forward", "--address", "127.0.0.1", "site", ":8081")
		output, err := forward.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, forward.Start())
		defer func() { _, _ = forward.Process.Kill(), forward.Wait() }()
		line, err := bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		for range 3 {
			_, body := kube.Fetch("http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line))
			assert.Equal(t, "from an init container", body)
		}
	})
	t.Run("graceful termination", func(t *testing.T) {
		kube.Delete[corev1.Pod](c.With(t), "site")
		ended := kube.Await(c.With(t), "site", "it has ended", func(pod *corev1.Pod) bool {
			return pod.Status.ContainerStatuses[0].State.Terminated != nil
		}).Status.ContainerStatuses[0].State.Terminated
		assert.Zero(t, ended.ExitCode)
		assert.Equal(t, "goodbye", ended.Message)
	})
}

func TestPodOverItsMemoryLimitIsKilled(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	c.Apply(podManifest("greedy", "", "restartPolicy: Never", "containers: [{name: app, image: "+kube.Image+
		", command: [dd, if=/dev/zero, of=/dev/null, bs=400M, count=1], resources: {limits: {memory: 128Mi}}}]"))
	pod := kube.Await(c, "greedy", "it has ended", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	assert.Equal(t, "OOMKilled", pod.Status.ContainerStatuses[0].State.Terminated.Reason)
}

func TestPodOnTheHostNetworkDoesNotStartAndSaysWhy(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	c.Apply(podManifest("host", "", "hostNetwork: true", podWorkload("")))
	podAwaitEvent(c, "host", "remove hostNetwork or runtimeClassName")
	assert.Equal(t, corev1.PodPending, kube.Get[corev1.Pod](c, "host").Status.Phase)
	kube.Delete[corev1.Pod](c, "host")
	kube.AwaitGone[corev1.Pod](c, "host")
}
