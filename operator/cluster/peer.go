package cluster

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	workerPort = "7443"
	// maxAnswerBytes leaves room for the list of every snapshot in the shared store.
	maxAnswerBytes = 64 << 20
	refuseRetry    = time.Second
)

// peer is the connection to one worker's pod.
type peer struct {
	pod    *corev1.Pod
	conn   *grpc.ClientConn
	client workerv1.WorkerClient
	stop   context.CancelFunc

	addressesChanged chan struct{}
	// telling keeps an older list of addresses from overtaking a newer one.
	telling sync.Mutex
}

// dial needs the lock. The connection is made when it is first used, to the address that the pod has then, and only
// if the certificate there names this very pod.
func (e *endpoints) dial(pod *corev1.Pod) (*peer, error) {
	p := &peer{pod: pod, addressesChanged: make(chan struct{}, 1)}
	want := pki.Identity{Role: pki.Worker, Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(e.identity.ClientTLS(want))),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			e.mu.Lock()
			ip := p.pod.Status.PodIP
			e.mu.Unlock()
			if ip == "" {
				return nil, fmt.Errorf("pod %s has no address yet", want.Name)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip, workerPort))
		}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
	}
	if e.refuse {
		// A worker that has restarted gets no policy before it is watched again, so it has the addresses first.
		options = append(options, grpc.WithStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				if err := e.tell(ctx, p); err != nil {
					return nil, err
				}
				return open(ctx, desc, conn, method, options...)
			}))
	}
	var err error
	if p.conn, err = grpc.NewClient("passthrough:///"+pod.Name, options...); err != nil {
		return nil, err
	}
	p.client = workerv1.NewWorkerClient(p.conn)
	ctx, stop := context.WithCancel(e.life)
	if p.stop = stop; e.refuse {
		e.background.Go(func() { e.keepTelling(ctx, p) })
	}
	return p, nil
}

func (p *peer) close() {
	p.stop()
	// Closing waits for the dialer, which needs the lock of the endpoints.
	go p.conn.Close()
}

// tell gives a worker the addresses that no sandbox may reach.
func (e *endpoints) tell(ctx context.Context, p *peer) error {
	p.telling.Lock()
	defer p.telling.Unlock()
	e.mu.Lock()
	addresses, complete := slices.Concat(slices.Collect(maps.Values(e.addresses))...), e.started
	e.mu.Unlock()
	if !complete {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	_, err := p.client.RefuseAddresses(ctx, &workerv1.RefuseAddressesRequest{Addresses: addresses})
	return err
}

func (e *endpoints) keepTelling(ctx context.Context, p *peer) {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-p.addressesChanged:
		case <-retry:
		}
		if retry = nil; e.tell(ctx, p) != nil {
			retry = time.After(refuseRetry)
		}
	}
}
