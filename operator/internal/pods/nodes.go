package pods

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// node is a node's worker.
type node struct {
	workers.Worker
	// reachable means that sandboxes is current.
	reachable bool
	sandboxes map[string]*sandbox
}

// sandbox is a pod as one run of a worker has it. After a broken watch the same id is another sandbox.
type sandbox struct {
	key  store.Key
	node *node
	// id and claim are the worker's word for which pod this is.
	id    string
	claim *workerv1.Pod

	status *workerv1.ActorStatus
	// inputs are the policies and Secrets that were last read for it.
	inputs []store.Key
	// issued are its latest grants, and version is the version of the policy that carries them.
	issued  *v1alpha1.Grants
	version int64
	// heard means that it has acknowledged some grants to this controller.
	heard bool
	// sent are the policies and Secrets that it may have: those that it last acknowledged, and those of every push
	// since. inherited means that it may have any, as it came with a policy that this controller has not yet replaced.
	sent      sets.Set[store.Key]
	inherited bool
	// warned is the reason for withheld grants that its pod was last told of. Only grant uses it, without the lock.
	warned v1alpha1.Withheld
	// started means that the worker has been told that the pod's start-up is over.
	started bool
}

// current reports whether a sandbox has acknowledged the grants that were last issued to it. It needs the lock.
func (c *Controller) current(s *sandbox) bool {
	return s.issued != nil && c.Delivery.State(s.key.Name).Acknowledged >= s.version
}

// NodeUnreachable implements workers.NodeHooks.
func (c *Controller) NodeUnreachable(w workers.Worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[w.UID] == nil {
		c.nodes[w.UID] = &node{Worker: w, sandboxes: map[string]*sandbox{}}
	}
	c.nodes[w.UID].reachable = false
}

// NodeListed implements workers.NodeHooks.
func (c *Controller) NodeListed(w workers.Worker, statuses map[string]*workerv1.ActorStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[w.UID].reachable = true
	c.replace(c.nodes[w.UID], statuses)
}

// NodeReported implements workers.NodeHooks.
func (c *Controller) NodeReported(w workers.Worker, status *workerv1.ActorStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.update(c.nodes[w.UID], status)
}

// NodeRemoved implements workers.NodeHooks.
func (c *Controller) NodeRemoved(w workers.Worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(c.nodes[w.UID], nil)
	delete(c.nodes, w.UID)
}

// replace needs the lock.
func (c *Controller) replace(n *node, statuses map[string]*workerv1.ActorStatus) {
	before := maps.Clone(n.sandboxes)
	for _, s := range before {
		c.drop(s)
	}
	for id, status := range statuses {
		c.update(n, status)
		if old, s := before[id], n.sandboxes[id]; old != nil && s != nil {
			// An update may still be on its way, and must lose to the next.
			s.version, s.sent = old.version, old.sent
		}
	}
	for _, pods := range c.pods {
		for _, pod := range pods {
			if pod.Spec.NodeName == n.Node {
				c.recount(pod.Pod)
			}
		}
	}
}

// update needs the lock.
func (c *Controller) update(n *node, status *workerv1.ActorStatus) {
	s, claim := n.sandboxes[status.GetId()], status.GetPod()
	switch phase := status.GetPhase(); {
	case s != nil && (phase == workerv1.ActorStatus_GONE || phase == workerv1.ActorStatus_FAILED):
		if claim != nil {
			s.status = status
			c.reports.Add(podKey(claim.GetNamespace(), claim.GetName()))
		}
		c.drop(s)
		return
	case claim == nil || phase != workerv1.ActorStatus_STARTING && phase != workerv1.ActorStatus_RUNNING:
		return
	case s == nil:
		key := store.Key{Kind: kindSandbox, Namespace: claim.GetNamespace(), Name: string(n.UID) + "." + status.GetId()}
		s = &sandbox{key: key, node: n, id: status.GetId(), claim: claim, inherited: status.GetPolicyVersion() > 0}
		n.sandboxes[s.id] = s
		c.sandboxes.put(key.Namespace, key.Name, s)
		c.byPod.put(claim.GetUid(), key.Name, s)
		c.Delivery.JoinPod(key, podKey(claim.GetNamespace(), claim.GetName()), n.Worker, s.id, c.pushes.Add)
	}
	s.status = status
	if status.GetPolicyVersion() == 0 && c.Delivery.State(s.key.Name).Acknowledged > 0 {
		// It is waiting for a policy, whatever it has had before.
		c.Delivery.Recheck(s.key.Name)
	}
	if !c.current(s) {
		c.pushes.Add(s.key)
	}
	c.reports.Add(podKey(claim.GetNamespace(), claim.GetName()))
}

// drop needs the lock.
func (c *Controller) drop(s *sandbox) {
	delete(s.node.sandboxes, s.id)
	c.Delivery.Leave(s.key.Name)
	c.sandboxes.remove(s.key.Namespace, s.key.Name)
	c.byPod.remove(s.claim.GetUid(), s.key.Name)
	if pod := c.pods[s.claim.GetNamespace()][s.claim.GetName()]; pod != nil && s.belongsTo(pod.Pod) {
		pod.final = s.status
		c.recount(pod.Pod)
	}
}
