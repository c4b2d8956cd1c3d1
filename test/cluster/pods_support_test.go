//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// podManifest is a pod under the RuntimeClass. Each of spec is a line of its spec.
func podManifest(name, policies string, spec ...string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: %[1]s}, annotations: {sluice.dev/egress-policies: %q}}
spec:
  runtimeClassName: sluice
  terminationGracePeriodSeconds: 1
  %s
`, name, policies, strings.Join(spec, "\n  "))
}

// podWorkload is the line of a spec for one container of test/fixture/workload. args is the inside of a flow sequence.
func podWorkload(args string) string {
	return fmt.Sprintf("containers: [{name: app, image: %s, imagePullPolicy: IfNotPresent, command: [/workload], args: [%s], "+
		"readinessProbe: {httpGet: {port: 8080, path: /readyz}, periodSeconds: 1, timeoutSeconds: 10}}]", kube.Image, args)
}

func podPolicy(name string, destinations ...string) string {
	return rig.Manifest(rig.Policy(name, destinations...))
}

func podURL(pod *corev1.Pod, path string) string {
	return "http://" + pod.Status.PodIP + ":8080" + path
}

// podFetch has a pod's workload fetch a URL. It returns the body, or the workload's error.
func podFetch(pod *corev1.Pod, target string) (body string, ok bool) {
	status, body := kube.Fetch(podURL(pod, "/fetch?url="+url.QueryEscape(target)))
	return body, status == http.StatusOK
}

// podState is zero if the workload does not answer.
func podState(pod *corev1.Pod) (state rig.State) {
	_, body := kube.Fetch(podURL(pod, "/"))
	_ = json.Unmarshal([]byte(body), &state)
	return state
}

func podAwaitEvent(c *kube.Cluster, name, text string) {
	c.Eventually(fmt.Sprintf("an event of %s says %q", name, text), func() bool { return strings.Contains(c.Events(name), text) })
}

func podAwaitEgress(c *kube.Cluster, pod *corev1.Pod, target string) {
	c.Eventually(pod.Name+" reaches "+target, func() bool {
		_, ok := podFetch(pod, target)
		return ok
	})
}
