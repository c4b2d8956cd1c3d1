package worker

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// info needs the lock.
func (w *Worker) info() *workerv1.WorkerInfo {
	return &workerv1.WorkerInfo{MaxActors: uint32(w.maxActors), Draining: w.draining}
}

// sandboxes counts the actors that are starting or running. It needs the lock.
func (w *Worker) sandboxes() (count int) {
	for _, e := range w.entries {
		if e.status.GetPhase() != workerv1.ActorStatus_FAILED && e.status.GetPod() == nil {
			count++
		}
	}
	return count
}

// checkRoom needs the lock.
func (w *Worker) checkRoom() error {
	switch {
	case w.draining:
		return status.Error(codes.ResourceExhausted, "the worker is draining")
	case w.maxActors > 0 && w.sandboxes() >= w.maxActors:
		return status.Errorf(codes.ResourceExhausted, "the worker has its %d actors", w.maxActors)
	}
	if err := checkCapacity(w.sandboxes()); err != nil {
		w.lastShortage = time.Now()
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	return nil
}

func (w *Worker) checkImage(ref string) error {
	if w.registryOnly && reference.IsLocal(ref) {
		return fmt.Errorf("the image %s would expose the worker's files: push it to a registry", ref)
	}
	return nil
}

// Drain refuses new actors, asks the control plane to suspend those that there are, and waits until it has.
func (w *Worker) Drain(ctx context.Context) error {
	w.mu.Lock()
	w.draining = true
	for watcher := range w.watchers {
		watcher.info = w.info()
		watcher.nudge()
	}
	w.mu.Unlock()
	for {
		w.mu.Lock()
		left := w.sandboxes()
		w.mu.Unlock()
		if left == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d actors were not suspended in time, and lose what is not in their last snapshots", left)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// RefuseAddresses implements workerv1.WorkerServer.
func (w *Worker) RefuseAddresses(_ context.Context, req *workerv1.RefuseAddressesRequest) (*workerv1.RefuseAddressesResponse, error) {
	var addrs []netip.Addr
	for _, text := range req.GetAddresses() {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return nil, invalid(err)
		}
		addrs = append(addrs, addr)
	}
	w.host.Gateway.RefuseAddresses(addrs)
	return &workerv1.RefuseAddressesResponse{}, nil
}
