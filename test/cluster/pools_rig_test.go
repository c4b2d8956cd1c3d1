//go:build cluster

package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

const poolRouter = "sluice-router." + kube.System + ".svc.cluster.local"

var poolAttempts atomic.Int64

// poolSuspend raises the attempt too, since an actor that a request has woken still has that state in its spec.
func poolSuspend() client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"state": "Suspended", "attempt": %d}}`, poolAttempts.Add(1)))
}

// pool is a namespace with the WorkerPool "general", and a caller whom the router admits to all of its actors.
type pool struct {
	*kube.Cluster
	t      testing.TB
	client *http.Client
	token  string
}

func newPool(t testing.TB, replicas, maxActors int) *pool {
	p := &pool{Cluster: kube.New(t), t: t}
	p.Apply(fmt.Sprintf(`
apiVersion: sluice.dev/v1alpha1
kind: WorkerPool
metadata: {name: general}
spec: {replicas: %d, maxActors: %d}
`, replicas, maxActors))
	p.token = p.caller("caller", `verbs: ["*"]`)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(kube.Get[corev1.ConfigMap](p.In(kube.System), "sluice-ca").Data["ca.pem"])))
	p.client = &http.Client{Timeout: kube.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	t.Cleanup(p.client.CloseIdleConnections)
	return p
}

// run runs one step of a story, and ends the story if it fails.
func (p *pool) run(name string, step func(*testing.T, *pool)) {
	if !p.t.(*testing.T).Run(name, func(t *testing.T) { step(t, &pool{Cluster: p.With(t), t: t, client: p.client, token: p.token}) }) {
		p.t.FailNow()
	}
}

// caller returns the token of a new ServiceAccount that has one rule on actors/proxy.
func (p *pool) caller(name, rule string) string {
	p.Apply(fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: %[1]s}
rules: [{apiGroups: [sluice.dev], resources: [actors/proxy], %[2]s}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}
subjects: [{kind: ServiceAccount, name: %[1]s}]
`, name, rule))
	return p.Token(name)
}

// grant writes the policy "p". A destination is an origin or a YAML object.
func (p *pool) grant(destinations ...string) {
	p.t.Helper()
	var list []string
	for _, destination := range destinations {
		if !strings.HasPrefix(destination, "{") {
			destination = fmt.Sprintf("{origin: %q}", destination)
		}
		list = append(list, destination)
	}
	p.Apply("apiVersion: sluice.dev/v1alpha1\nkind: EgressPolicy\nmetadata: {name: p}\nspec: {destinations: [" + strings.Join(list, ", ") + "]}")
}

// template writes the SandboxTemplate "app", which uses the policy "p".
func (p *pool) template(args ...string) {
	p.t.Helper()
	quoted, err := json.Marshal(append([]string{"/workload"}, args...))
	require.NoError(p.t, err)
	p.Apply(fmt.Sprintf(`
apiVersion: sluice.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: app}
spec:
  workerPoolRef: {name: general}
  egressPolicyRefs: [{name: p}]
  containers: [{name: app, image: %q, command: %s, readyz: {httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 120}}]
`, kube.Image, quoted))
}

// poolAwait returns a condition once it has a reason for its object's present generation.
func poolAwait[T any, P kube.Object[T]](p *pool, name, conditionType, reason string) (found *metav1.Condition) {
	p.t.Helper()
	kube.Await(p.Cluster, name, conditionType+" is "+reason, func(obj P) bool {
		found = meta.FindStatusCondition(v1alpha1.ConditionsOf(obj), conditionType)
		return found != nil && found.Reason == reason && found.ObservedGeneration == obj.GetGeneration()
	})
	return found
}

// watch follows a kind from whatever state the API server has cached, which it need not wait for.
func (p *pool) watch(list client.ObjectList) <-chan watch.Event {
	p.t.Helper()
	events, err := p.Client.Watch(p.t.Context(), list, &client.ListOptions{Namespace: p.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	require.NoError(p.t, err)
	p.t.Cleanup(events.Stop)
	return events.ResultChan()
}

func (p *pool) awaitWorkers() {
	p.t.Helper()
	poolAwait[v1alpha1.WorkerPool](p, "general", v1alpha1.ConditionReady, v1alpha1.ReasonReady)
}

func (p *pool) awaitPolicy(reason string) {
	p.t.Helper()
	poolAwait[v1alpha1.EgressPolicy](p, "p", v1alpha1.ConditionEnforced, reason)
}

func (p *pool) submit(name string) {
	p.t.Helper()
	p.Apply("apiVersion: sluice.dev/v1alpha1\nkind: Actor\nmetadata: {name: " + name + "}\nspec: {sourceRef: {kind: SandboxTemplate, name: app}}")
}

// create returns the worker on which a new actor runs.
func (p *pool) create(name string) string {
	p.t.Helper()
	p.submit(name)
	return p.awaitActivation(name, 1).Status.Worker
}

func (p *pool) awaitActivation(name string, n int64) *v1alpha1.Actor {
	p.t.Helper()
	return kube.Await(p.Cluster, name, fmt.Sprint("it runs in its sandbox number ", n), func(a *v1alpha1.Actor) bool {
		return a.Status.Phase == v1alpha1.ActorRunning && a.Status.Activations == n
	})
}

func (p *pool) suspend(name string) {
	p.t.Helper()
	require.NoError(p.t, p.Client.Patch(p.t.Context(), kube.Get[v1alpha1.Actor](p.Cluster, name), poolSuspend()))
	poolAwait[v1alpha1.Actor](p, name, v1alpha1.ConditionSuspended, v1alpha1.ReasonRequested)
}

// ask makes a request through the router.
func (p *pool) ask(token, method, actor, path string) (status int, body string) {
	p.t.Helper()
	req, err := http.NewRequest(method, "https://"+poolRouter+path, nil)
	require.NoError(p.t, err)
	req.Host = actor + "." + p.Namespace + ".sluice.localhost"
	return p.send(req, token)
}

func (p *pool) send(req *http.Request, token string) (status int, body string) {
	p.t.Helper()
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := p.client.Do(req)
	require.NoError(p.t, err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	require.NoError(p.t, err)
	return resp.StatusCode, string(content)
}

// poolState is the memory of test/fixture/workload.
type poolState struct {
	Boot, Skill string
	Count, Held int
}

func (p *pool) state(actor, path string) (state poolState) {
	p.t.Helper()
	status, body := p.ask(p.token, http.MethodGet, actor, path)
	require.Equal(p.t, http.StatusOK, status, body)
	require.NoError(p.t, json.Unmarshal([]byte(body), &state))
	return state
}

// reaches reports whether an actor can fetch a URL.
func (p *pool) reaches(actor, target string) bool {
	p.t.Helper()
	status, body := p.ask(p.token, http.MethodGet, actor, "/fetch?url="+url.QueryEscape(target))
	require.Contains(p.t, []int{http.StatusOK, http.StatusBadGateway}, status, body)
	require.NotContains(p.t, body, "sluice: NoAnswer", "the router answered, and not the actor")
	return status == http.StatusOK
}

// cut drops, inside a worker's own pod, whatever anyone but the router sends to its API.
func (p *pool) cut(worker string) (heal func()) {
	p.t.Helper()
	pod := kube.Get[corev1.Pod](p.In(kube.System), worker)
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	iptables := func(args ...string) {
		p.OnNode(pod.Spec.NodeName, fmt.Sprintf(`nsenter --net --target "$(ctr --namespace k8s.io tasks list | awk '$1 == "%s" { print $2 }')" iptables %s`,
			id, strings.Join(args, " ")))
	}
	for _, router := range p.SystemPods("router") {
		iptables("-A", "INPUT", "-s", router.Status.PodIP, "-j", "ACCEPT")
	}
	iptables("-A", "INPUT", "-p", "tcp", "--dport", "7443", "-j", "DROP")
	return func() { iptables("-F", "INPUT") }
}

// kill ends the container of one of Sluice's pods without warning.
func (p *pool) kill(name string) {
	p.t.Helper()
	pod := kube.Get[corev1.Pod](p.In(kube.System), name)
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	p.Must(kube.NodeCommand(pod.Spec.NodeName, "ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id))
}
