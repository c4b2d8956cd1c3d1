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

// roster is Sluice's own pods and Services, with a connection to each worker among them.
type roster struct {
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

func newRoster(namespace string, identity *pki.Credentials, log *slog.Logger) *roster {
	r := &roster{namespace: namespace, identity: identity, log: log, peers: map[types.UID]*peer{}, addresses: map[types.UID][]string{}}
	r.moved = make(chan struct{}, 1)
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// start says that the roster is complete. Until then, a worker that is missing would be taken for gone.
func (r *roster) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
	r.announce()
}

func (r *roster) close() {
	r.mu.Lock()
	r.started = false
	r.end()
	for _, p := range r.peers {
		p.close()
	}
	r.mu.Unlock()
	r.background.Wait()
}

func (r *roster) setPod(pod *corev1.Pod) {
	if pod.Namespace != r.namespace || pod.Labels[nameLabel] != product {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var addresses []string
	// A node's address is not Sluice's own, and that of a pod which has ended may be another's by now.
	if !pod.Spec.HostNetwork && !ended(pod) {
		for _, ip := range pod.Status.PodIPs {
			addresses = append(addresses, ip.IP)
		}
	}
	r.setAddresses(pod.UID, addresses)

	if component := pod.Labels[componentLabel]; component != componentWorker && component != componentNode || r.life.Err() != nil {
		return
	}
	if p := r.peers[pod.UID]; p != nil {
		p.pod = pod
		// The change may be that it has begun to listen.
		p.conn.ResetConnectBackoff()
	} else if p, err := r.dial(pod); err != nil {
		r.log.Error("cannot make a client for a worker", "worker", pod.Name, "error", err)
	} else {
		r.peers[pod.UID] = p
	}
	r.announce()
}

func (r *roster) removePod(pod *corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setAddresses(pod.UID, nil)
	if p := r.peers[pod.UID]; p != nil {
		delete(r.peers, pod.UID)
		r.announce()
		p.close()
	}
}

func (r *roster) setService(service *corev1.Service) {
	addresses := slices.Concat(service.Spec.ClusterIPs, service.Spec.ExternalIPs)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setAddresses(service.UID, slices.DeleteFunc(addresses, func(ip string) bool { return ip == "" || ip == corev1.ClusterIPNone }))
}

func (r *roster) removeService(service *corev1.Service) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setAddresses(service.UID, nil)
}

// setAddresses and announce need the lock.
func (r *roster) setAddresses(owner types.UID, addresses []string) {
	if slices.Equal(r.addresses[owner], addresses) {
		return
	}
	if r.addresses[owner] = addresses; len(addresses) == 0 {
		delete(r.addresses, owner)
	}
	select {
	case r.moved <- struct{}{}:
	default:
	}
	for _, p := range r.peers {
		select {
		case p.addressesChanged <- struct{}{}:
		default:
		}
	}
}

func (r *roster) announce() {
	if !r.started {
		return
	}
	newest := map[string]*corev1.Pod{}
	for _, p := range r.peers {
		if pool := p.pod.Labels[poolLabel]; newest[pool] == nil || newest[pool].CreationTimestamp.Before(&p.pod.CreationTimestamp) {
			newest[pool] = p.pod
		}
	}
	var all []workers.Worker
	for _, p := range r.peers {
		pod := p.pod
		worker := workers.Worker{Name: pod.Name, UID: pod.UID, Stopping: pod.DeletionTimestamp != nil, Client: p.client}
		if pod.Labels[componentLabel] == componentWorker {
			worker.Pool, worker.ConnectGrace = poolOf(pod), connectGrace
			worker.Outdated = pod.Labels[appsv1.StatefulSetRevisionLabel] != newest[pod.Labels[poolLabel]].Labels[appsv1.StatefulSetRevisionLabel]
			worker.SharesSnapshots = slices.ContainsFunc(pod.Spec.Containers[0].Args, func(arg string) bool { return strings.HasPrefix(arg, "--snapshot-store") })
			all = append(all, worker)
		} else if worker.Node = pod.Spec.NodeName; worker.Node != "" && !ended(pod) {
			all = append(all, worker)
		}
	}
	r.changed(all)
}

// ownAddresses returns the addresses, sorted.
func (r *roster) ownAddresses() (own []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, text := range slices.Concat(slices.Collect(maps.Values(r.addresses))...) {
		if address, err := netip.ParseAddr(text); err == nil {
			own = append(own, address)
		}
	}
	slices.SortFunc(own, netip.Addr.Compare)
	return own
}

// client returns the client of a worker's pod, or nil if there is no such pod.
func (r *roster) client(uid types.UID) workerv1.WorkerClient {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.peers[uid]; p != nil {
		return p.client
	}
	return nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
