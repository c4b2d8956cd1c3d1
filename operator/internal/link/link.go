// Package link owns the operator's hold on one of a cluster's workers: what the API server says of it, and a watch
// that is opened again whenever it breaks.
package link

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// reopenDelay is short, since a call on a connection that is down fails without touching the network.
const reopenDelay = 100 * time.Millisecond

// Worker is a worker's pod, from its creation until the API server has removed it.
type Worker struct {
	Name string
	UID  types.UID
	Node string
	// Pool is the WorkerPool that made it. A node's worker has none.
	Pool store.Key
	// Stopping means that the pod is being deleted.
	Stopping bool
	// Outdated means that a later pod of its pool has another template, so that this one is about to be replaced.
	Outdated bool
	// SharesSnapshots means that it keeps its snapshots in the store that every such worker uses.
	SharesSnapshots bool
	// Client is the same for the life of the pod.
	Client workerv1.WorkerClient
}

// Listing is all that a worker reports at one moment.
type Listing struct {
	Info     *workerv1.WorkerInfo
	Statuses map[string]*workerv1.ActorStatus
}

// List opens a watch and reads it up to the point where it has named every sandbox. The watch lasts as long as ctx.
func List(ctx context.Context, client workerv1.WorkerClient) (workerv1.Worker_WatchClient, Listing, error) {
	stream, err := client.Watch(ctx, &workerv1.WatchRequest{})
	listing := Listing{Statuses: map[string]*workerv1.ActorStatus{}}
	for err == nil {
		var event *workerv1.WatchEvent
		switch event, err = stream.Recv(); {
		case event.GetSynced():
			return stream, listing, nil
		case event.GetInfo() != nil:
			listing.Info = event.GetInfo()
		case event.GetStatus().GetPhase() == workerv1.ActorStatus_GONE:
			delete(listing.Statuses, event.GetStatus().GetId())
		case event.GetStatus() != nil:
			listing.Statuses[event.GetStatus().GetId()] = event.GetStatus()
		}
	}
	return nil, Listing{}, err
}

// Handlers hear of a worker, one call at a time. None may block.
type Handlers struct {
	// Listed replaces all that was known. The worker may have restarted since it was last heard of.
	Listed func(Listing)
	Event  func(*workerv1.WatchEvent)
	// Lost is called once when the worker cannot be reached, and not again until after Listed.
	Lost func(error)
}

// Follow watches a worker until ctx ends.
func Follow(ctx context.Context, client workerv1.WorkerClient, h Handlers) {
	for lost := false; ; {
		stream, listing, err := List(ctx, client)
		if err == nil {
			lost = false
			h.Listed(listing)
		}
		for err == nil {
			var event *workerv1.WatchEvent
			if event, err = stream.Recv(); err == nil {
				h.Event(event)
			}
		}
		if !lost && ctx.Err() == nil {
			lost = true
			h.Lost(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reopenDelay):
		}
	}
}
