//go:build cluster

package cluster

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/streams"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// cliUser has a token, rights in one namespace, and a kubeconfig whose context names that namespace.
type cliUser struct {
	t          *testing.T
	c          *kube.Cluster
	kubeconfig string
}

func newCLIUser(t *testing.T, c *kube.Cluster, name, clusterRole string) cliUser {
	u := newStranger(t, c, name)
	c.Kubectl("create", "rolebinding", name, "--clusterrole", clusterRole, "--serviceaccount", c.Namespace+":"+name)
	c.Eventually("the binding counts", func() bool { return c.Try(u.command("", "get", "actors")).Code == 0 })
	return u
}

// newStranger has no rights yet.
func newStranger(t *testing.T, c *kube.Cluster, name string) cliUser {
	c.Kubectl("create", "serviceaccount", name)
	config, err := clientcmd.LoadFromFile(kube.Kubeconfig)
	require.NoError(t, err)
	current := config.Contexts[config.CurrentContext]
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{current.AuthInfo: {Token: c.Token(name)}}
	current.Namespace = c.Namespace
	u := cliUser{t: t, c: c, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	require.NoError(t, clientcmd.WriteToFile(*config, u.kubeconfig))
	return u
}

func (u cliUser) command(stdin string, args ...string) *exec.Cmd {
	command := exec.Command(u.c.SluiceCommand().Path, slices.Concat([]string{"--kubeconfig", u.kubeconfig}, args)...)
	command.Stdin = strings.NewReader(stdin)
	return command
}

func (u cliUser) must(args ...string) string {
	u.t.Helper()
	return u.c.Must(u.command("", args...))
}

func (u cliUser) refused(args ...string) string {
	u.t.Helper()
	result := u.c.Try(u.command("", args...))
	require.NotZero(u.t, result.Code, result.Stdout)
	return result.Stderr
}

func cliApply(c *kube.Cluster, manifests string, flags ...string) rig.Result {
	command := c.SluiceCommand(append([]string{"apply", "-f", "-"}, flags...)...)
	command.Stdin = strings.NewReader(manifests)
	return c.Try(command)
}

func cliObject(kind v1alpha1.Kind, name, body string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", kind.GroupVersionKind().GroupVersion(), kind, name, body)
}

func cliTemplate(image, fields string) string {
	return cliObject(v1alpha1.KindSandboxTemplate, "coder", "spec: {containers: [{name: app, image: '"+image+"'}], "+fields+"}")
}

func TestCLIDoesTheMainJobWithRightsInOneNamespace(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	origin := c.HTTPS("cli.test", func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, "key=", req.Header.Get("X-Key")) })
	secret := func(value string) string {
		return cliObject(v1alpha1.KindSecret, "key", "stringData: {key: "+value+"}")
	}
	require.Zero(t, cliApply(c, cliObject(v1alpha1.KindWorkerPool, "general", "spec: {replicas: 1}")+secret("one")).Code)
	editor := newCLIUser(t, c, "editor", "sluice-edit")
	c.Eventually("the pool is ready", func() bool { return strings.Contains(editor.must("get", "workerpools"), "1/1") })

	manifests := cliObject(v1alpha1.KindSandboxTemplate, "coder", `spec:
  spares: 0
  egressPolicyRefs: [{name: skills}]
  containers:
    - name: app
      image: `+kube.Image+`
      command: [/bin/sh, -c, "echo golden output; exec /workload -fetch `+origin.URL+`/skill"]
      readyz: {httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 120}`) +
		cliObject(v1alpha1.KindEgressPolicy, "skills", `spec: {destinations: [{origin: "`+origin.URL+`", authentication: {header: X-Key, secretKeyRef: {name: key, key: key}}}]}`)
	assert.Equal(t, "sandboxtemplate/coder created\negresspolicy/skills created\n", c.Must(editor.command(manifests, "apply", "--wait", "-f", "-")))
	assert.Equal(t, "sandboxtemplate/coder unchanged\negresspolicy/skills unchanged\n", c.Must(editor.command(manifests, "apply", "-f", "-")))
	editor.must("create", "a1", "--from", "sandboxtemplate/coder", "--param", "task=review")
	editor.must("wait", "sandboxtemplate/coder", "--for", "Ready")
	assert.Contains(t, editor.must("describe", "sandboxtemplate/coder"), "RevisionCreated")
	assert.Contains(t, editor.must("logs", "sandboxtemplate/coder"), "golden output")
	assert.Contains(t, editor.must("egress", "sandboxtemplate/coder"), origin.URL+"/skill")
	assert.Regexp(t, `a1 +Running +Ready`, c.Kubectl("get", "actors"))

	result := c.Try(editor.command("typed", "exec", "-i", "a1", "--", "sh", "-c", "cat /run/sluice/params/task -; echo oops >&2; exit 7"))
	assert.Equal(t, rig.Result{Stdout: "reviewtyped", Stderr: "oops\n", Code: 7}, result)
	get := func(url string) string {
		return c.Try(editor.command("", "exec", "a1", "--", "wget", "-qO-", "http://127.0.0.1:8080/fetch?url="+url)).Stdout
	}
	assert.Equal(t, "key=one", get(origin.URL))
	require.Zero(t, cliApply(c, secret("two"), "--wait").Code)
	assert.Equal(t, "key=two", get(origin.URL))

	in, out, content := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out"), strings.Repeat("0123456789", 500_000)
	require.NoError(t, os.WriteFile(in, []byte(content), 0o600))
	editor.must("cp", in, "a1:/file")
	editor.must("fork", "a1", "a2")
	editor.must("suspend", "a2")
	assert.Regexp(t, `a2 +Suspended`, editor.must("get", "actors"))
	editor.must("cp", "a2:/file", out)
	copied, err := os.ReadFile(out)
	require.NoError(t, err)
	assert.True(t, content == string(copied), "the file differs")
	editor.must("suspend", "a2")
	editor.must("resume", "a2")
	editor.must("delete", "actor/a2", "--wait")

	follower := editor.command("", "egress", "a1", "-f", "--denied")
	denials, err := follower.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follower.Start())
	defer time.AfterFunc(kube.Patience, func() { _ = follower.Process.Kill() }).Stop()
	t.Cleanup(func() { _ = follower.Process.Kill() })
	assert.Contains(t, editor.must("explain", "a1", origin.URL), "allowed by EgressPolicy/skills")
	editor.must("delete", "egresspolicy/skills", "--wait")
	assert.Empty(t, get(origin.URL))
	assert.Contains(t, editor.must("explain", "a1", origin.URL), "denied")
	line, err := bufio.NewReader(denials).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, line, "cli.test")

	t.Run("RBACDecides", func(t *testing.T) {
		c := c.With(t)
		viewer := newCLIUser(t, c, "viewer", "sluice-view")
		assert.Contains(t, viewer.must("egress", "a1"), "cli.test")
		assert.Contains(t, viewer.refused("suspend", "a1"), "forbidden")
		assert.Contains(t, viewer.refused("get", "secrets"), "forbidden")
		assert.Contains(t, viewer.refused("get", "actors", "-A"), "forbidden")
		assert.Contains(t, viewer.refused("exec", "a1", "--", "true"), `cannot get resource "actors/exec"`)
		c.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]}`)
		c.Kubectl("create", "rolebinding", "reader", "--role", "reader", "--serviceaccount", c.Namespace+":viewer")
		c.Eventually("the right to get is not enough", func() bool {
			return strings.Contains(viewer.refused("exec", "a1", "--", "true"), `cannot create resource "actors/exec"`)
		})
	})
	t.Run("AConnectionGivesNothingButItsStream", func(t *testing.T) {
		c := c.With(t)
		revision := kube.Get[v1alpha1.Actor](c, "a1").Status.Revision
		open := func() *control.Client {
			return openRoute(t, c, streams.Route{Stream: streams.RevisionLog, Namespace: c.Namespace, Name: revision})
		}
		var output strings.Builder
		logs := func(client *control.Client, kind, name string) error {
			request := &servicev1.LogsRequest{Ref: &servicev1.ObjectRef{Kind: kind, Namespace: c.Namespace, Name: name}}
			return client.Logs(t.Context(), request, func(entry *workerv1.LogEntry) error {
				_, err := output.Write(entry.GetData())
				return err
			})
		}
		_, err := open().List(t.Context(), v1alpha1.KindActor, c.Namespace)
		assert.True(t, failure.Is(err, codes.PermissionDenied), err)
		for kind, name := range map[string]string{"Actor": "a1", "Revision": "another"} {
			assert.True(t, failure.Is(logs(open(), kind, name), codes.PermissionDenied), kind)
		}
		client := open()
		require.NoError(t, logs(client, "Revision", revision))
		assert.Contains(t, output.String(), "golden output")
		assert.Error(t, logs(client, "Revision", revision), "a second call")
	})
	t.Run("TheAuditLogNamesTheUserAndTheObject", func(t *testing.T) {
		c, user := c.With(t), "system:serviceaccount:"+c.Namespace+":editor"
		assert.Subset(t, c.Audited(user), []string{"actors/a1/exec", "actors/a2/exec", "actors/a1/egress", "revisions/sandboxtemplate:coder/log"})
		assert.Regexp(t, `"user":"`+user+`","call":"Delete","objects":\["`+c.Namespace+`/actor/a2"`, c.In(kube.System).Logs(leaderPod(c).Name, "operator"))
	})
	t.Run("TheOperatorBelievesOnlyTheAPIServer", func(t *testing.T) {
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM([]byte(kube.Get[corev1.ConfigMap](c.With(t).In(kube.System), "sluice-ca").Data["ca.pem"])))
		url := fmt.Sprintf("https://%s:10250/apis/%s/%s/namespaces/%s/actors/a1/log", leaderPod(c.With(t)).Status.PodIP, streams.Group, streams.Version, c.Namespace)
		for _, certificates := range [][]tls.Certificate{nil, {c.OriginCA().Issue(t, "front-proxy")}} {
			transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "sluice-streams." + kube.System + ".svc", Certificates: certificates}}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			require.NoError(t, err)
			req.Header.Set("X-Remote-User", "system:serviceaccount:"+c.Namespace+":editor")
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			assert.Equal(t, http.StatusUnauthorized, resp.StatusCode, string(body))
		}
	})
	editor.must("delete", "actor/a1", "sandboxtemplate/coder", "--wait")
	assert.NoError(t, follower.Wait(), "following ends with the actor")
}

func TestCLIValidatesEverythingBeforeItStoresAnything(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	policy := cliObject(v1alpha1.KindEgressPolicy, "p", `spec: {destinations: [{origin: "https://a.test"}]}`)
	for _, flags := range [][]string{nil, {"--dry-run"}} {
		result := cliApply(c, policy+cliTemplate("dir:/", ""), flags...)
		assert.Equal(t, 1, result.Code)
		assert.Contains(t, result.Stderr, "a cluster refuses local images")
	}
	assert.Equal(t, "egresspolicy/p created (dry run)\n", cliApply(c, policy, "--dry-run").Stdout)
	assert.Empty(t, c.Kubectl("get", "sluice", "-o", "name"))

	assert.Contains(t, cliApply(c.In(c.Namespace+"-missing"), policy).Stderr, "kubectl create namespace")
	assert.Contains(t, c.Try(c.SluiceCommand("get", "actor/none")).Stderr, "actor/none not found")
	assert.Contains(t, c.Try(c.SluiceCommand("--context", "none", "get", "actors")).Stderr, `context "none" does not exist`)
	assert.Contains(t, c.Try(c.SluiceCommand("run", kube.Image)).Stderr, "works on this machine only")
}

func TestCLIShowsNoSecretValue(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	command := c.KubectlCommand("apply", "-f", "-")
	command.Stdin = strings.NewReader(cliObject(v1alpha1.KindSecret, "s", "stringData: {token: hunter2}"))
	c.Must(command)
	for _, args := range []string{"get secrets", "get secrets -o json", "get secret/s -o yaml", "describe secret/s"} {
		shown := c.Sluice(strings.Fields(args)...)
		assert.Contains(t, shown, "token", args)
		assert.NotRegexp(t, "hunter2|aHVudGVyMg", shown, args)
	}
	require.Zero(t, cliApply(c, c.Sluice("get", "secret/s", "-o", "yaml")).Code)
	assert.Equal(t, "hunter2", string(kube.Get[corev1.Secret](c, "s").Data["token"]))
}

func TestCLINamesAMissingPullSecretWithNoRightToSecrets(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	c.Apply(cliObject(v1alpha1.KindWorkerPool, "general", "spec: {replicas: 0}"))
	editor := newCLIUser(t, c, "editor", "sluice-edit")
	c.Must(editor.command(cliTemplate(kube.Image, "imagePullSecrets: [{name: registry}]"), "apply", "--wait", "-f", "-"))
	assert.Contains(t, editor.refused("create", "a1", "--from", "sandboxtemplate/coder"), "Secret/registry of imagePullSecrets does not exist")

	c.Apply(cliObject(v1alpha1.KindSecret, "registry", "stringData: {other: a}"))
	c.Eventually("the missing key is named", func() bool {
		return strings.Contains(editor.refused("create", "a1", "--from", "sandboxtemplate/coder"), "has no key")
	})
}

func TestCLIShowsAndExplainsAPodsEgress(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	origin := c.HTTP("allowed.test", rig.Text("hello"))
	c.Apply(cliObject(v1alpha1.KindEgressPolicy, "p", `spec: {destinations: [{origin: "https://unused.test"}]}`) + `---
apiVersion: v1
kind: Pod
metadata: {name: job, annotations: {sluice.dev/egress-policies: p}}
spec: {runtimeClassName: sluice, terminationGracePeriodSeconds: 1, containers: [{name: app, image: "` + kube.Image + `"}]}`)
	c.AwaitPod("job")
	fetch := func() string {
		return c.Exec("job", "wget", "-qO-", "http://127.0.0.1:8080/fetch?url="+origin.URL).Stdout
	}
	assert.Contains(t, c.Sluice("explain", "pod/job", origin.URL), "denied")
	require.Zero(t, cliApply(c, cliObject(v1alpha1.KindEgressPolicy, "p", `spec: {destinations: [{origin: "`+origin.URL+`"}]}`), "--wait").Code)
	assert.Equal(t, "hello", fetch())
	assert.Contains(t, c.Sluice("explain", "pod/job", origin.URL), "allowed by EgressPolicy/p")
	c.Eventually("the fetch is recorded", func() bool { return strings.Contains(c.Sluice("egress", "pod/job"), origin.URL) })

	assert.Contains(t, c.Try(c.SluiceCommand("egress", "pod/none")).Stderr, "not found")
	elsewhere := c.Try(c.In(kube.System).SluiceCommand("egress", "pod/job"))
	assert.Equal(t, 3, elsewhere.Code, "a pod of another namespace answered")
	assert.Empty(t, elsewhere.Stdout)
}
