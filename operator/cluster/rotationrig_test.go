//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/remote"
	"github.com/sluice-dev/sluice/operator/roots"
)

const (
	repository = "../.."
	system     = "sluice-system"
	// patience only ends a test that would otherwise hang.
	patience = 3 * time.Minute
)

// controlPlane is a real API server with the chart's CRDs, accounts and roles. It has no kubelet: the test plays that.
type controlPlane struct {
	t     *testing.T
	admin client.Client
	// operator and objects have the rights that the chart gives the operator.
	operator *rest.Config
	objects  objectAPI
	// user is what the command line uses.
	user roots.Access
}

func startControlPlane(t *testing.T) *controlPlane {
	ctrllog.SetLogger(logr.Discard())
	output := func(command *exec.Cmd) []byte {
		command.Stderr = t.Output()
		text, err := command.Output()
		require.NoError(t, err)
		return bytes.TrimSpace(text)
	}
	tools, chart := string(output(exec.Command(repository+"/hack/cluster/tools.sh"))), repository+"/deploy/helm/sluice"
	server := &envtest.Environment{
		CRDDirectoryPaths: []string{chart + "/crds"}, CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: patience},
		BinaryAssetsDirectory: tools, UseExistingCluster: new(false), ControlPlaneStartTimeout: patience, ControlPlaneStopTimeout: patience,
	}
	server.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	config, err := server.Start()
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	require.NoError(t, err)
	c := &controlPlane{t: t, operator: rest.CopyConfig(config)}
	c.operator.Impersonate.UserName = "system:serviceaccount:" + system + ":" + operatorName
	c.admin, err = client.New(config, client.Options{})
	require.NoError(t, err)
	unlimited := rest.CopyConfig(c.operator)
	unlimited.QPS = -1
	api, err := client.New(unlimited, client.Options{})
	require.NoError(t, err)
	c.objects = objectAPI{cached: api, live: api}
	c.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: system}})

	rendered := output(exec.Command(tools+"/helm", "template", "sluice", chart, "--namespace", system, "--kube-version", "1.34.0",
		"--set", "image.repository=registry.test/sluice"))
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(rendered)); ; {
		var obj unstructured.Unstructured
		err := documents.Decode(&obj.Object)
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		if kind := obj.GetKind(); strings.Contains(kind, "Role") || kind == "ServiceAccount" || kind == "RuntimeClass" {
			c.create(&obj)
		}
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, server.KubeConfig, 0o600))
	cluster, err := remote.Load(kubeconfig, "")
	require.NoError(t, err)
	c.user, err = cluster.Roots(system)
	require.NoError(t, err)
	return c
}

func (c *controlPlane) create(obj client.Object) {
	c.t.Helper()
	require.NoError(c.t, c.admin.Create(c.t.Context(), obj))
}

// pod makes one of Sluice's own.
func (c *controlPlane) pod(name, component string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: ownMeta(system, name), Spec: corev1.PodSpec{
		NodeName: "node", ServiceAccountName: "sluice-" + component, Containers: []corev1.Container{{Name: "main", Image: "sluice"}},
	}}
	pod.Labels[componentLabel] = component
	c.create(pod)
	return pod
}

func (c *controlPlane) published() map[string]string {
	var published corev1.ConfigMap
	require.NoError(c.t, client.IgnoreNotFound(c.admin.Get(c.t.Context(), client.ObjectKey{Namespace: system, Name: publishedRoot}, &published)))
	return published.Data
}

// secrets returns the content of every Secret.
func (c *controlPlane) secrets() (all string) {
	var secrets corev1.SecretList
	require.NoError(c.t, c.admin.List(c.t.Context(), &secrets))
	for _, secret := range secrets.Items {
		all += fmt.Sprintf("%s", secret.Data)
	}
	return all
}

func (c *controlPlane) eventually(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(50 * time.Millisecond) {
		require.False(c.t, time.Now().After(deadline), "still waiting until %s", what)
	}
}

// status is zero until a leader has published one.
func (c *controlPlane) status() roots.Status {
	status, _ := c.user.Status(c.t.Context())
	return status
}

// member is a pod that has enrolled with its real token.
type member struct {
	*pki.Credentials
	volume string
}

func (c *controlPlane) enroll(ctx context.Context, operatorURL, name, component string) member {
	pod := c.pod(name, component)
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{tokenAudience}, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID},
	}}
	require.NoError(c.t, c.admin.SubResource("token").Create(ctx, &corev1.ServiceAccount{ObjectMeta: ownMeta(system, pod.Spec.ServiceAccountName)}, token))
	m := member{volume: c.t.TempDir()}
	config := pki.EnrollConfig{
		URL: operatorURL, CAFile: filepath.Join(m.volume, publishedRootKey), TokenFile: filepath.Join(m.volume, "token"), Logger: slog.New(slog.DiscardHandler),
	}
	require.NoError(c.t, os.WriteFile(config.TokenFile, []byte(token.Status.Token), 0o600))
	c.mount(m)
	var err error
	m.Credentials, err = pki.Enroll(ctx, config)
	require.NoError(c.t, err)
	return m
}

// mount brings the members' copies of the ConfigMap up to date.
func (c *controlPlane) mount(members ...member) { c.write(c.published(), members...) }

func (c *controlPlane) write(data map[string]string, members ...member) {
	for _, m := range members {
		for _, name := range []string{publishedRootKey, pki.GenerationFile} {
			draft := filepath.Join(m.volume, "draft")
			require.NoError(c.t, errors.Join(os.WriteFile(draft, []byte(data[name]), 0o600), os.Rename(draft, filepath.Join(m.volume, name))))
		}
	}
}
