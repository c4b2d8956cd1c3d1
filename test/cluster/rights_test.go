//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/streams"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// openRoute returns a client that sends every call, whatever it names, on one connection of the administrator's.
func openRoute(t *testing.T, c *kube.Cluster, route streams.Route) *control.Client {
	config := rest.CopyConfig(c.Config)
	config.NextProtos = []string{"http/1.1"}
	api, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	//nolint:bodyclose // The library closes it.
	socket, _, err := websocket.Dial(t.Context(), config.Host+route.Path(), &websocket.DialOptions{HTTPClient: api})
	require.NoError(t, err)
	conn := websocket.NetConn(t.Context(), socket, websocket.MessageBinary)
	t.Cleanup(func() { conn.Close() })
	return control.Over("the operator", func(context.Context) (net.Conn, error) { return conn, nil })
}

// forbidden requires the exit code of a command that is not permitted.
func (u cliUser) forbidden(stdin, command string) {
	u.t.Helper()
	result := u.c.Try(u.command(stdin, strings.Fields(command)...))
	assert.Equal(u.t, 5, result.Code, "%s: %s", command, result.Stderr)
	assert.Contains(u.t, result.Stderr, "forbidden", command)
	assert.Empty(u.t, result.Stdout, command)
}

// postJSON makes a call as a program with no client library would.
func (u cliUser) postJSON(procedure, body string) (int, string) {
	config, err := clientcmd.BuildConfigFromFlags("", u.kubeconfig)
	require.NoError(u.t, err)
	api, err := rest.HTTPClientFor(config)
	require.NoError(u.t, err)
	req, err := http.NewRequestWithContext(u.t.Context(), http.MethodPost, config.Host+streams.ServicePath+procedure, strings.NewReader(body))
	require.NoError(u.t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := api.Do(req)
	require.NoError(u.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	require.NoError(u.t, err)
	return resp.StatusCode, string(answer)
}

func TestTheServiceGivesEachUserOnlyTheirOwnRights(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	policy := func(name, host string) string {
		return cliObject(v1alpha1.KindEgressPolicy, name, `spec: {destinations: [{origin: "https://`+host+`"}]}`)
	}
	pool := func(replicas int) string {
		return cliObject(v1alpha1.KindWorkerPool, "general", fmt.Sprintf("spec: {replicas: %d}", replicas))
	}
	secret := cliObject(v1alpha1.KindSecret, "s", "stringData: {token: a}")
	actor := cliObject(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: none}}")
	require.Zero(t, cliApply(c, policy("p", "a.test")+policy("q", "a.test")+pool(0)+secret+actor).Code)
	stranger, viewer, editor := newStranger(t, c, "stranger"), newCLIUser(t, c, "viewer", "sluice-view"), newCLIUser(t, c, "editor", "sluice-edit")

	for _, command := range []string{
		"get actors", "get actor/a1", "get actor/none", "get actors -w", "describe actor/a1", "explain actor/a1 https://a.test", "usage",
		"logs a1", "logs agentsandbox/j", "egress a1", "egress a1 --list",
	} {
		stranger.forbidden("", command)
	}
	for _, user := range []cliUser{stranger, viewer} {
		user.forbidden(policy("new", "a.test"), "apply -f -")
		user.forbidden(policy("p", "b.test"), "apply --dry-run -f -")
		for _, command := range []string{"delete actor/a1", "create a2 --from agent/x", "suspend a1", "resume a1", "fork a1 a2"} {
			user.forbidden("", command)
		}
	}
	for _, user := range []cliUser{stranger, viewer, editor} {
		user.forbidden(policy("new", "a.test")+pool(1), "apply -f -")
		user.forbidden(secret, "apply -f -")
		user.forbidden(policy("new, namespace: "+kube.System, "a.test"), "apply -f -")
		for _, command := range []string{
			"get secrets", "get secret/s", "delete secret/s", "delete workerpool/general", "get actors -A", "get actors -n " + kube.System,
			"usage -A", "logs agentsandbox/j", "explain pod/x https://a.test", "recover", "prune --orphans",
		} {
			user.forbidden("", command)
		}
	}
	assert.Empty(t, c.Kubectl("get", "egresspolicy/new", "--ignore-not-found"))
	assert.Empty(t, c.In(kube.System).Kubectl("get", "egresspolicy/new", "--ignore-not-found"))
	assert.Contains(t, viewer.must("describe", "actor/a1"), "a1")
	assert.Equal(t, "workerpool/general unchanged\negresspolicy/p configured\n", c.Must(editor.command(pool(0)+policy("p", "b.test"), "apply", "-f", "-")))

	list := fmt.Sprintf(`{"filter": {"kind": "Actor", "namespace": %q}}`, c.Namespace)
	status, answer := viewer.postJSON(servicev1.SluiceListProcedure, list)
	assert.Equal(t, http.StatusOK, status, answer)
	assert.Contains(t, answer, `\"name\":\"a1\"`)
	status, answer = stranger.postJSON(servicev1.SluiceListProcedure, list)
	assert.Equal(t, http.StatusForbidden, status, answer)
	status, answer = viewer.postJSON(servicev1.SluiceListAuditLogsProcedure, fmt.Sprintf(`{"ref": {"kind": "Actor", "namespace": %q, "name": "a1"}}`, c.Namespace))
	assert.Equal(t, http.StatusForbidden, status, "a stream that the audit log would not show: %s", answer)

	c.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: one}, rules: [
  {apiGroups: [sluice.dev], resources: [egresspolicies], resourceNames: [p, new], verbs: [create, patch]}]}`)
	c.Kubectl("create", "rolebinding", "one", "--role", "one", "--serviceaccount", c.Namespace+":viewer")
	c.Eventually("the named policy can be changed", func() bool { return c.Try(viewer.command(policy("p", "c.test"), "apply", "-f", "-")).Code == 0 })
	viewer.forbidden(policy("q", "c.test"), "apply -f -")
	viewer.forbidden(policy("new", "c.test"), "apply -f -")
}

func TestAWarningNamesNoSecretThatTheUserMayNotRead(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	c.Apply(cliObject(v1alpha1.KindSecret, "present", "stringData: {other: a}"))
	editor := newCLIUser(t, c, "editor", "sluice-edit")
	for name, warning := range map[string]string{"present": "has no key", "absent": "does not exist"} {
		policy := podPolicy("p", `{origin: "https://a.test", authentication: {header: X-Key, secretKeyRef: {name: `+name+`, key: key}}}`)
		assert.Contains(t, cliApply(c, policy, "--dry-run").Stderr, warning)
		result := c.Try(editor.command(policy, "apply", "--dry-run", "-f", "-"))
		assert.Zero(t, result.Code)
		assert.Empty(t, result.Stderr)
	}
}
