// Package pods owns the egress of pods under the RuntimeClass. It turns the policies that their annotation names into
// a policy for delivery, and says on a pod when a failed fetch keeps it from starting. The pod of a job gets that job's
// grants instead. One machine has no pods, and leaves this controller idle.
//
// A pod's policy is not persisted. It is a function of the cached inputs, and a new leader pushes it to every pod. The
// status of each EgressPolicy says how far its pods have come.
package pods

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// The kinds of the keys in the queues. A sandbox's name is its worker's UID and its id.
const (
	kindPod     v1alpha1.Kind = "Pod"
	kindSandbox v1alpha1.Kind = "Sandbox"
)

// API is what a Controller asks of the API server.
type API interface {
	// Pod reads past the cache. It is nil for a pod that does not exist.
	Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	SetCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error
	Warn(pod *corev1.Pod, reason, message string)
}

// Cluster is where the pods are.
type Cluster struct {
	API API
	// RuntimeClass names the pods that count against a policy even while their node's worker cannot be asked.
	RuntimeClass string
	// Term grows with each leader, and puts its versions above those of every earlier one.
	Term uint64
}

// Config is what a Controller works with.
type Config struct {
	Cluster
	Store    store.Store
	Delivery *delivery.Delivery
	Issuer   grants.Issuer
	Log      *slog.Logger
	// CallTimeout is the deadline of one call to a worker or the API server.
	CallTimeout time.Duration
	// Changed is told of an EgressPolicy whose Usage, or a job whose FetchFailure, may be different. It must not block.
	Changed func(store.Key)
}

// Controller reconciles pods.
type Controller struct {
	Config
	// pushes takes sandboxes and reports takes pods, so that no write to the API server holds up a policy.
	pushes, reports *queue.Queue
	// releasing orders hold and Release. It is taken before mu.
	releasing sync.RWMutex

	// mu guards what follows, and the changing fields of every node, sandbox and tracked pod.
	mu    sync.Mutex
	nodes map[types.UID]*node
	// pods and sandboxes are indexed by namespace and then by the name in their key.
	pods      index[*tracked]
	sandboxes index[*sandbox]
	// byPod holds the sandboxes by the UID of their pod.
	byPod index[*sandbox]
}

// tracked is a pod as the API server has it.
type tracked struct {
	*corev1.Pod
	// final is the last status of a sandbox that has gone, which may be before the kubelet reports the exit.
	final *workerv1.ActorStatus
}

// index is a map of maps that keeps no empty ones.
type index[T comparable] map[string]map[string]T

func (i index[T]) put(group, name string, value T) {
	if i[group] == nil {
		i[group] = map[string]T{}
	}
	i[group][name] = value
}

func (i index[T]) remove(group, name string) {
	if delete(i[group], name); len(i[group]) == 0 {
		delete(i, group)
	}
}

// NewController returns a controller that needs Observe, SetPod and RemovePod called for each change.
func NewController(config Config) *Controller {
	c := &Controller{
		Config: config, nodes: map[types.UID]*node{},
		pods: index[*tracked]{}, sandboxes: index[*sandbox]{}, byPod: index[*sandbox]{},
	}
	c.pushes = queue.New("pod-grants", config.Log, c.grant)
	c.reports = queue.New("pod-startup", config.Log, c.report)
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) { queue.RunAll(ctx, c.pushes, c.reports) }

// Observe queues the work that a change of the store causes.
func (c *Controller) Observe(change store.Change) {
	key := store.KeyOf(change.Object())
	if key.Kind != v1alpha1.KindSecret && key.Kind != v1alpha1.KindAgentSandbox && (key.Kind != v1alpha1.KindEgressPolicy || !change.SpecChanged()) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.sandboxes[key.Namespace] {
		if slices.Contains(s.inputs, key) {
			c.pushes.Add(s.key)
		}
	}
}

// SetPod takes the present state of a pod that has a RuntimeClass.
func (c *Controller) SetPod(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, next := c.pods[pod.Namespace][pod.Name], &tracked{Pod: pod}
	same := old != nil && old.UID == pod.UID
	if same {
		next.final = old.final
	}
	c.pods.put(pod.Namespace, pod.Name, next)
	c.reports.Add(podKey(pod.Namespace, pod.Name))
	if same && finished(old.Pod) == finished(pod) && slices.Equal(grants.PodPolicies(old.Pod), grants.PodPolicies(pod)) {
		return
	}
	if old != nil {
		c.reconsider(old.Pod)
	}
	c.reconsider(pod)
}

// RemovePod forgets a pod. A sandbox that outlives it loses its grants.
func (c *Controller) RemovePod(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.pods[pod.Namespace][pod.Name]; old != nil && old.UID == pod.UID {
		c.pods.remove(pod.Namespace, pod.Name)
		c.reconsider(old.Pod)
	}
}

// reconsider queues a pod's sandboxes and its policies. It needs the lock.
func (c *Controller) reconsider(pod *corev1.Pod) {
	for _, s := range c.byPod[string(pod.UID)] {
		c.pushes.Add(s.key)
	}
	c.recount(pod)
}

// recount needs the lock.
func (c *Controller) recount(pod *corev1.Pod) {
	for _, ref := range grants.PodPolicies(pod) {
		c.Changed(store.Beside(pod, v1alpha1.KindEgressPolicy, ref.Name))
	}
}

func podKey(namespace, name string) store.Key {
	return store.Key{Kind: kindPod, Namespace: namespace, Name: name}
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
