//go:build cluster

package cluster

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func podFetchFailed(pod *corev1.Pod) corev1.PodCondition {
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == v1alpha1.PodConditionStartupFetchFailed })
	if i < 0 {
		return corev1.PodCondition{}
	}
	return pod.Status.Conditions[i]
}

func TestPodWhoseStartupFetchIsDeniedIsNamedGrantedAndThenReady(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	skills := c.HTTPS("skills.test", rig.Text("a skill"))
	c.Apply(podManifest("exits", "", podWorkload("-fetch, "+skills.URL)) + podManifest("retries", "", podWorkload("-retry, -fetch, "+skills.URL)))
	names := []string{"retries", "exits"}
	for _, name := range names {
		pod := kube.Await(c, name, "its fetch is blamed", func(pod *corev1.Pod) bool { return podFetchFailed(pod).Status == corev1.ConditionTrue })
		assert.Equal(t, "Denied", podFetchFailed(pod).Reason)
		assert.Contains(t, podFetchFailed(pod).Message, "skills.test")
		assert.NotContains(t, podFetchFailed(pod).Message, "cluster.local", "the search list is not what the pod wanted")
		podAwaitEvent(c, name, "StartupFetchFailed: the lookup of skills.test was denied")
	}
	assert.Empty(t, skills.Requests())

	c.Apply(podPolicy("skills", skills.URL))
	c.Kubectl("annotate", "pods", "--all", "--overwrite", v1alpha1.PodPoliciesAnnotation+"=skills")
	for _, name := range names {
		pod := kube.Await(c, name, "it is ready and blameless", func(pod *corev1.Pod) bool {
			return kube.Ready(pod) && podFetchFailed(pod).Status == corev1.ConditionFalse
		})
		assert.Equal(t, "a skill", podState(pod).Skill)
	}
}

func TestPodLosesAnOpenStreamWhenItsGrantIsRevoked(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	kept := c.HTTPS("kept.test", rig.Text("kept"))
	stream := c.HTTPS("stream.test", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	c.Apply(podPolicy("web", kept.URL, stream.URL) + podManifest("app", "web", podWorkload("")))
	pod := c.AwaitPod("app")
	status, body := kube.Fetch(podURL(pod, "/hold?url="+url.QueryEscape(stream.URL)))
	require.Equal(t, http.StatusOK, status, body)
	before := podState(pod)
	require.Equal(t, 1, before.Held)

	c.Apply(podPolicy("web", kept.URL))
	c.Eventually("the same process has lost its stream", func() bool {
		now := podState(pod)
		return now.Boot == before.Boot && now.Held == 0
	})
	_, ok := podFetch(pod, stream.URL)
	assert.False(t, ok)
	body, _ = podFetch(pod, kept.URL)
	assert.Equal(t, "kept", body)
}

func TestPodsInitContainerHasItsGrantsAndCredentialsAtOnce(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	tickets := c.HTTPS("tickets.test", rig.Text("tickets"))
	c.Apply(rig.Manifest(
		rig.Secret("tickets", "token: open-sesame"),
		rig.Policy("tickets", fmt.Sprintf("{origin: %q, authentication: {header: X-Key, secretKeyRef: {name: tickets, key: token}}}", tickets.URL)),
	) + podManifest("app", "tickets", podWorkload(""), "securityContext: {runAsUser: 1000}", fmt.Sprintf(
		"initContainers: [{name: first, image: %s, command: [/workload, -port, '8081', -fetch, %q], restartPolicy: Always, "+
			"startupProbe: {httpGet: {port: 8081, path: /readyz}, periodSeconds: 1, failureThreshold: 100}}]", kube.Image, tickets.URL)))
	pod := c.AwaitPod("app")
	assert.Zero(t, pod.Status.InitContainerStatuses[0].RestartCount, "the first fetch failed")
	require.Len(t, tickets.Requests(), 1)
	assert.Equal(t, "open-sesame", tickets.Requests()[0].Header.Get("X-Key"))

	inside := c.Exec("app", "sh", "-c", `env; head -n 1 "$SSL_CERT_FILE"`)
	assert.Contains(t, inside.Stdout, "BEGIN CERTIFICATE", inside.Stderr)
	assert.NotContains(t, inside.Stdout, "open-sesame")
}

func TestPodReachesOnlyAllowedServicesByAnyOfTheirNamesFromItsOwnIP(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	caller := c.HTTP("caller.test", func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, host)
	})
	full := "api." + c.Namespace + ".svc.cluster.local"
	for _, service := range []string{"api", "other"} {
		c.Apply("{apiVersion: v1, kind: Service, metadata: {name: " + service + "}, spec: {selector: {app: server}, ports: [{port: 80, targetPort: 8080}]}}")
	}
	c.Apply(podPolicy("api", "http://"+full, caller.URL) + podManifest("server", "", podWorkload("")) + podManifest("client", "api", podWorkload("")))
	server, client := c.AwaitPod("server"), c.AwaitPod("client")

	podAwaitEgress(c, client, "http://"+full)
	for _, name := range []string{"api", "api." + c.Namespace, "api." + c.Namespace + ".svc"} {
		body, _ := podFetch(client, "http://"+name)
		assert.Contains(t, body, podState(server).Boot, name)
	}
	body, _ := podFetch(client, caller.URL)
	assert.Equal(t, client.Status.PodIP, body)

	for _, target := range []string{"http://other", podURL(server, "/")} {
		body, ok := podFetch(client, target)
		assert.False(t, ok, body)
	}
	for _, target := range []string{caller.URL, strings.Replace(caller.URL, "caller.test", kube.OriginIP, 1)} {
		body, ok := podFetch(server, target)
		assert.False(t, ok, "a pod with no policies got %s", body)
	}
	assert.Len(t, caller.Requests(), 1)
}
