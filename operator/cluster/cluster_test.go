package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/test/fixture/testca"
)

func TestEveryPoolHasAStatefulSetNameOfItsOwnThatFitsInALabel(t *testing.T) {
	long := strings.Repeat("a.", 120)
	seen := map[string]bool{}
	for _, pool := range []client.ObjectKey{{Namespace: "a", Name: "b-c"}, {Namespace: "a-b", Name: "c"}, {Namespace: "a", Name: "b.c"}, {Namespace: "a", Name: long + "x"}, {Namespace: "a", Name: long + "y"}} {
		name := setName(pool)
		// The StatefulSet's controller adds this much in the label of a revision.
		assert.Empty(t, validation.IsDNS1123Label(name+"-0123456789"))
		assert.False(t, seen[name])
		seen[name] = true
	}
}

func TestAPoolsSettingsReachItsPodsAndScalingReplacesNone(t *testing.T) {
	c := &poolController{template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Args: []string{"worker"}}}, NodeSelector: map[string]string{"os": "linux"},
	}}}
	pool := &v1alpha1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "general"}, Spec: v1alpha1.WorkerPoolSpec{
		MaxActors: 5, NodeSelector: map[string]string{"os": "windows", "disk": "fast"}, Tolerations: []corev1.Toleration{{Key: "agents"}},
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}},
	}}
	set := &appsv1.StatefulSet{ObjectMeta: ownMeta("own", "general")}
	require.NoError(t, c.shape(set, pool))
	pod := &set.Spec.Template
	assert.Equal(t, []string{"worker", "--max-actors=5"}, pod.Spec.Containers[0].Args)
	assert.Equal(t, pool.Spec.Resources, pod.Spec.Containers[0].Resources)
	assert.Equal(t, map[string]string{"os": "linux", "disk": "fast"}, pod.Spec.NodeSelector)
	assert.Equal(t, pool.Spec.Tolerations, pod.Spec.Tolerations)
	assert.Equal(t, store.KeyOf(pool), poolOf(pod))

	pod.Spec.DNSPolicy, pool.Spec.Replicas = corev1.DNSClusterFirst, new(int32(3))
	require.NoError(t, c.shape(set, pool))
	assert.EqualValues(t, 3, *set.Spec.Replicas)
	assert.Equal(t, corev1.DNSClusterFirst, pod.Spec.DNSPolicy, "the template was written over the API server's defaults")

	pool.Spec.MaxActors = 6
	require.NoError(t, c.shape(set, pool))
	assert.Equal(t, []string{"worker", "--max-actors=6"}, pod.Spec.Containers[0].Args)
}

func TestAGetThatCanWriteNeedsCreate(t *testing.T) {
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	assert.Equal(t, "get", verbOf(req))
	req.Header.Set("Upgrade", "websocket")
	assert.Equal(t, "create", verbOf(req))
}

func TestTheRouterShowsAGivenCertificateForActorsAndItsOwnForTheService(t *testing.T) {
	const actor, service = "a.team.example.com", "sluice-router.own.svc"
	given := testca.New(t).Issue(t, actor)
	key, err := x509.MarshalPKCS8PrivateKey(given.PrivateKey)
	require.NoError(t, err)
	config := RouterConfig{Process: Process{Namespace: "own"}, CertFile: filepath.Join(t.TempDir(), "crt"), KeyFile: filepath.Join(t.TempDir(), "key")}
	require.NoError(t, os.WriteFile(config.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: given.Certificate[0]}), 0o600))
	require.NoError(t, os.WriteFile(config.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	ca, err := pki.NewCA()
	require.NoError(t, err)
	var tasks errgroup.Group
	t.Cleanup(func() { assert.NoError(t, tasks.Wait()) })
	serving, err := config.servingTLS(t.Context(), &tasks, ca.Local(pki.Identity{Role: pki.Router, DNSNames: serviceNames(routerName, "own")}))
	require.NoError(t, err)

	for _, name := range []string{actor, service} {
		shown, err := serving.GetCertificate(&tls.ClientHelloInfo{ServerName: name})
		require.NoError(t, err)
		leaf, err := x509.ParseCertificate(shown.Certificate[0])
		require.NoError(t, err)
		assert.NoError(t, leaf.VerifyHostname(name))
	}
}
