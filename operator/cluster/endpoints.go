package cluster

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// connectGrace is how long a suspend waits for requests. The routers are other processes, so the worker does the waiting.
const connectGrace = 2 * time.Second

// endpoints is Sluice's own pods and Services, with a connection to each worker among them.
type endpoints struct {
	namespace string
	identity  *pki.Credentials
	log       *slog.Logger
	// refuse has every worker told the addresses. changed gets the workers, with the lock held. Both are the
	// operator's alone, are set before any method is called, and take effect at start.
	refuse  bool
	changed func([]workers.Worker)
	// moved is signalled when the addresses change.
	moved chan struct{}

	// life ends the work of the peers, which background counts.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	// mu guards what follows, and each peer's pod.
	mu        sync.Mutex
	started   bool
	peers     map[types.UID]*peer
	addresses map[types.UID][]string
}

func newEndpoints(namespace string, identity *pki.Credentials, log *slog.Logger) *endpoints {
	e := &endpoints{namespace: namespace, identity: identity, log: log, peers: map[types.UID]*peer{}, addresses: map[types.UID][]string{}}
	e.moved = make(chan struct{}, 1)
	e.life, e.end = context.WithCancel(context.Background())
	return e
}

// start says that the endpoints are complete. Until then, a worker that is missing would be taken for gone.
func (e *endpoints) start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.started = true
	e.announce()
}

func (e *endpoints) close() {
	e.mu.Lock()
	e.started = false
	e.end()
	for _, p := range e.peers {
		p.close()
	}
	e.mu.Unlock()
	e.background.Wait()
}

func (e *endpoints) setPod(pod *corev1.Pod) {
	if pod.Namespace != e.namespace || pod.Labels[nameLabel] != product {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var addresses []string
	// A node's address is not Sluice's own, and that of a pod which has ended may be another's by now.
	if !pod.Spec.HostNetwork && !ended(pod) {
		for _, ip := range pod.Status.PodIPs {
			addresses = append(addresses, ip.IP)
		}
	}
	e.setAddresses(pod.UID, addresses)

	if component := pod.Labels[componentLabel]; component != componentWorker && component != componentNode || e.life.Err() != nil {
		return
	}
	if p := e.peers[pod.UID]; p != nil {
		p.pod = pod
		// The change may be that it has begun to listen.
		p.conn.ResetConnectBackoff()
	} else if p, err := e.dial(pod); err != nil {
		e.log.Error("cannot make a client for a worker", "worker", pod.Name, "error", err)
	} else {
		e.peers[pod.UID] = p
	}
	e.announce()
}

func (e *endpoints) removePod(pod *corev1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setAddresses(pod.UID, nil)
	if p := e.peers[pod.UID]; p != nil {
		delete(e.peers, pod.UID)
		e.announce()
		p.close()
	}
}

func (e *endpoints) setService(service *corev1.Service) {
	addresses := slices.Concat(service.Spec.ClusterIPs, service.Spec.ExternalIPs)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setAddresses(service.UID, slices.DeleteFunc(addresses, func(ip string) bool { return ip == "" || ip == corev1.ClusterIPNone }))
}

func (e *endpoints) removeService(service *corev1.Service) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setAddresses(service.UID, nil)
}

// setAddresses and announce need the lock.
func (e *endpoints) setAddresses(owner types.UID, addresses []string) {
	if slices.Equal(e.addresses[owner], addresses) {
		return
	}
	if e.addresses[owner] = addresses; len(addresses) == 0 {
		delete(e.addresses, owner)
	}
	select {
	case e.moved <- struct{}{}:
	default:
	}
	for _, p := range e.peers {
		select {
		case p.addressesChanged <- struct{}{}:
		default:
		}
	}
}

func (e *endpoints) announce() {
	if !e.started {
		return
	}
	newest := map[string]*corev1.Pod{}
	for _, p := range e.peers {
		if pool := p.pod.Labels[poolLabel]; newest[pool] == nil || newest[pool].CreationTimestamp.Before(&p.pod.CreationTimestamp) {
			newest[pool] = p.pod
		}
	}
	var all []workers.Worker
	for _, p := range e.peers {
		pod := p.pod
		worker := workers.Worker{Name: pod.Name, UID: pod.UID, Stopping: pod.DeletionTimestamp != nil, Client: p.client}
		if pod.Labels[componentLabel] == componentWorker {
			worker.Pool, worker.ConnectGrace = poolOf(pod), connectGrace
			worker.Outdated = pod.Labels[appsv1.StatefulSetRevisionLabel] != newest[pod.Labels[poolLabel]].Labels[appsv1.StatefulSetRevisionLabel]
			worker.SharesSnapshots = slices.ContainsFunc(pod.Spec.Containers[0].Args, func(arg string) bool { return strings.HasPrefix(arg, "--snapshot-store") })
			worker.WritesPlain = pod.Annotations[encryptsAnnotation] == ""
			all = append(all, worker)
		} else if worker.Node = pod.Spec.NodeName; worker.Node != "" && !ended(pod) {
			all = append(all, worker)
		}
	}
	e.changed(all)
}

// ownAddresses returns the addresses, sorted.
func (e *endpoints) ownAddresses() (own []netip.Addr) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, text := range slices.Concat(slices.Collect(maps.Values(e.addresses))...) {
		if address, err := netip.ParseAddr(text); err == nil {
			own = append(own, address)
		}
	}
	slices.SortFunc(own, netip.Addr.Compare)
	return own
}

// client returns the client of a worker's pod, or nil if there is no such pod.
func (e *endpoints) client(uid types.UID) workerv1.WorkerClient {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[uid]; p != nil {
		return p.client
	}
	return nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
