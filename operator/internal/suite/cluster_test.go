package suite

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/pods"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const sharedNamespace = "sluice-system"

// cluster is a world whose operator has pools, and one node, "node", whose worker is the world's own. It plays the
// API server for pods.
type cluster struct {
	*world
	set     *workers.Set
	pods    *pods.Controller
	term    uint64
	members map[string]workers.Worker
	workers map[string]*standin.Worker

	mu       sync.Mutex
	livePods map[string]*corev1.Pod
	warnings []string
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{members: map[string]workers.Worker{}, workers: map[string]*standin.Worker{}, livePods: map[string]*corev1.Pod{}}
	c.world = newWorld(t, func(t testing.TB) store.Store {
		s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	})
	c.stop()
	c.elect()
	t.Cleanup(c.depose)
	return c
}

// elect starts a leader that knows only the store, the workers' pods and the other pods.
func (c *cluster) elect() {
	c.term++
	platform := &c.config.Platform
	platform.SharedNamespace, platform.Pods = sharedNamespace, pods.Cluster{API: c, RuntimeClass: "sluice", Term: c.term}
	platform.Connect = func(_ context.Context, o *operator.Operator) error {
		c.mu.Lock()
		c.set, c.pods = o.Workers(), o.Pods()
		for _, pod := range c.livePods {
			c.pods.SetPod(pod)
		}
		c.mu.Unlock()
		c.announce()
		return nil
	}
	c.start()
}

func (c *cluster) depose() { c.stop() }

func (c *cluster) announce() {
	node := workers.Worker{Name: "node-worker", UID: "node-worker", Node: "node", Client: c.worker.Client}
	c.set.SetWorkers(append(slices.Collect(maps.Values(c.members)), node))
}

func (c *cluster) addPool(namespace, name string) store.Key {
	pool, err := c.store.Create(c.ctx, &v1alpha1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
	c.NoError(err)
	return store.KeyOf(pool)
}

// addWorker returns once the operator has reached a new worker of a pool.
func (c *cluster) addWorker(pool store.Key, name string, maxActors uint32) *standin.Worker {
	worker := c.worker.Beside(c.TB)
	worker.Announce(&workerv1.WorkerInfo{MaxActors: maxActors})
	c.workers[name] = worker
	c.members[name] = workers.Worker{Name: name, UID: types.UID("uid-" + name), Pool: pool, SharesSnapshots: true, Client: worker.Client}
	c.announce()
	c.logged(`msg="reached a worker" worker=` + name + " ")
	return worker
}

// removeWorker confirms that a worker's pod is gone.
func (c *cluster) removeWorker(name string) {
	delete(c.members, name)
	c.announce()
}

func (c *cluster) setPod(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.livePods[pod.Name] = pod
	c.pods.SetPod(pod)
}

func (c *cluster) editPod(name string, edit func(*corev1.Pod)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pod := c.livePods[name].DeepCopy()
	edit(pod)
	c.livePods[name] = pod
	c.pods.SetPod(pod)
}

// Pod implements pods.API.
func (c *cluster) Pod(_ context.Context, _, name string) (*corev1.Pod, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.livePods[name], nil
}

// SetCondition implements pods.API.
func (c *cluster) SetCondition(_ context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	c.editPod(pod.Name, func(pod *corev1.Pod) { setPodCondition(pod, condition) })
	return nil
}

func setPodCondition(pod *corev1.Pod, condition corev1.PodCondition) {
	others := slices.DeleteFunc(pod.Status.Conditions, func(old corev1.PodCondition) bool { return old.Type == condition.Type })
	condition.LastTransitionTime = cmp.Or(condition.LastTransitionTime, metav1.Now())
	pod.Status.Conditions = slices.Concat(others, []corev1.PodCondition{condition})
}

// Warn implements pods.API.
func (c *cluster) Warn(pod *corev1.Pod, reason, message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.warnings = append(c.warnings, pod.Name+": "+reason+": "+message)
}
