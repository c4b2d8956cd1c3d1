//go:build cluster

package kubernetes_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/kubernetes"
	"github.com/sluice-dev/sluice/operator/internal/suite"
)

const (
	repository = "../../../.."
	// patience only ends a test that would otherwise hang.
	patience = 3 * time.Minute
)

// The API server of these tests, which runs on loopback with its own etcd and has the chart's CRDs.
var (
	config *rest.Config
	admin  client.Client
)

// tools is the directory of etcd and the Kubernetes programs.
var tools string

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	fetch := exec.Command(repository + "/hack/cluster/tools.sh")
	fetch.Stderr = os.Stderr
	dir, err := fetch.Output()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fetch an API server:", err)
		os.Exit(1)
	}
	tools = strings.TrimSpace(string(dir))
	server, code := newServer(), 1
	if err := start(server); err != nil {
		fmt.Fprintln(os.Stderr, "start an API server:", err)
	} else {
		code = m.Run()
	}
	if err := server.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stop the API server:", err)
		code = 1
	}
	os.Exit(code)
}

func newServer() *envtest.Environment {
	server := &envtest.Environment{
		CRDDirectoryPaths: []string{repository + "/deploy/helm/sluice/crds"}, ErrorIfCRDPathMissing: true,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: patience}, BinaryAssetsDirectory: tools,
		UseExistingCluster: new(false), ControlPlaneStartTimeout: patience, ControlPlaneStopTimeout: patience,
	}
	server.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	return server
}

func start(server *envtest.Environment) error {
	err := v1alpha1.AddToScheme(scheme.Scheme)
	if err != nil {
		return err
	}
	if config, err = server.Start(); err != nil {
		return err
	}
	if admin, err = client.New(config, client.Options{FieldValidation: metav1.FieldValidationStrict}); err != nil {
		return err
	}
	// The suite has one policy there.
	return admin.Create(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
}

// inUse gives the server to one store at a time, since the suite's tests share their namespace.
var inUse sync.Mutex

// emptyStore is open on a server that has no objects, until the test ends.
func emptyStore(t testing.TB) *kubernetes.Store {
	inUse.Lock()
	t.Cleanup(inUse.Unlock)
	t.Cleanup(func() { wipe(t) })
	return open(t, config, kubernetes.Options{})
}

func open(t testing.TB, config *rest.Config, options kubernetes.Options) *kubernetes.Store {
	// The store outlives the test's own context, as an operator that is stopping needs it to.
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	s, err := kubernetes.Open(ctx, config, options)
	require.NoError(t, err)
	return s
}

func wipe(t testing.TB) {
	ctx, release := context.Background(), client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))
	for _, kind := range v1alpha1.Kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.NewList().GetObjectKind().GroupVersionKind())
		require.NoError(t, admin.List(ctx, &list))
		for _, obj := range list.Items {
			require.NoError(t, client.IgnoreNotFound(admin.Patch(ctx, &obj, release)))
			require.NoError(t, client.IgnoreNotFound(admin.Delete(ctx, &obj)))
		}
	}
}

func TestReconcilers(t *testing.T) {
	suite.Run(t, func(t testing.TB) store.Store { return emptyStore(t) })
}
