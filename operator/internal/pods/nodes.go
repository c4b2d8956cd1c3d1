package pods

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/fleet"
	"github.com/sluice-dev/sluice/operator/internal/link"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// node is a node's worker.
type node struct {
	link.Worker
	stop  context.CancelFunc
	slots *semaphore.Weighted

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
	// version is the highest that was sent or answered.
	version uint64
	// acked is what it is known to have, and is nil while that is in doubt. heard means that it once was known.
	acked *v1alpha1.Grants
	heard bool
	// sent are the policies and Secrets that it may have: those of acked, and of every push since. inherited means that
	// it may have any, as it came with a policy that this controller has not yet replaced.
	sent      sets.Set[store.Key]
	inherited bool
	// started means that the worker has been told that the pod's start-up is over.
	started bool
}

// SetWorkers replaces the nodes' workers.
func (c *Controller) SetWorkers(workers []link.Worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, n := range c.nodes {
		if !slices.ContainsFunc(workers, func(w link.Worker) bool { return w.UID == uid }) {
			n.stop()
			delete(c.nodes, uid)
			c.replace(n, nil)
		}
	}
	for _, worker := range workers {
		if c.nodes[worker.UID] == nil && c.life.Err() == nil {
			c.follow(worker)
		}
	}
}

// follow needs the lock.
func (c *Controller) follow(worker link.Worker) {
	ctx, stop := context.WithCancel(c.life)
	n := &node{Worker: worker, stop: stop, slots: semaphore.NewWeighted(fleet.MaxInFlight), sandboxes: map[string]*sandbox{}}
	c.nodes[worker.UID] = n
	current := func(do func()) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() == nil {
			do()
		}
	}
	c.following.Go(func() {
		link.Follow(ctx, worker.Client, link.Handlers{
			Listed: func(listing link.Listing) {
				current(func() {
					n.reachable = true
					c.replace(n, listing.Statuses)
				})
			},
			Event: func(event *workerv1.WatchEvent) { current(func() { c.update(n, event.GetStatus()) }) },
			Lost: func(err error) {
				c.Log.Warn("cannot reach a node's worker", "worker", n.Name, "node", n.Node, "error", err)
				current(func() { n.reachable = false })
			},
		})
	})
}

// replace needs the lock.
func (c *Controller) replace(n *node, statuses map[string]*workerv1.ActorStatus) {
	for _, s := range n.sandboxes {
		c.drop(s)
	}
	for _, status := range statuses {
		c.update(n, status)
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
	}
	s.status = status
	if status.GetPolicyVersion() == 0 {
		// It is waiting for a policy, whatever it has had before.
		s.acked = nil
	}
	if s.acked == nil {
		c.pushes.Add(s.key)
	}
	c.reports.Add(podKey(claim.GetNamespace(), claim.GetName()))
}

// drop needs the lock.
func (c *Controller) drop(s *sandbox) {
	delete(s.node.sandboxes, s.id)
	c.sandboxes.remove(s.key.Namespace, s.key.Name)
	c.byPod.remove(s.claim.GetUid(), s.key.Name)
	if pod := c.pods[s.claim.GetNamespace()][s.claim.GetName()]; pod != nil && s.belongsTo(pod.Pod) {
		pod.parting = s.status
		c.recount(pod.Pod)
	}
}
