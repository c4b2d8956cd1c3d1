package standin

import (
	"context"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// EndStartup is a point that Calls counts.
const EndStartup = "EndStartup"

// pooled is what a worker has only on a cluster.
type pooled struct {
	// info is replaced and never changed.
	info *workerv1.WorkerInfo
	// local names the snapshots that it has written or restored.
	local map[string]bool
	cut   bool
}

// Beside serves another worker that shares this one's snapshots and backups.
func (w *Worker) Beside(t testing.TB) *Worker { return serve(t, w.mu, w.snapshots, w.backups) }

// Announce changes what the worker says of itself.
func (w *Worker) Announce(info *workerv1.WorkerInfo) {
	w.locked(func() {
		w.info = info
		w.wake()
	})
}

// Cut makes the worker unreachable, or reachable again. Its sandboxes run on.
func (w *Worker) Cut(cut bool) {
	w.locked(func() {
		w.cut = cut
		w.wake()
	})
}

// admit refuses a call that is invalid, or that comes while the worker is cut off. It also loses the answer to a call that
// is under way at the cut.
func (w *Worker) admit(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (answer any, err error) {
	reachable := func() (ok bool) {
		w.locked(func() { ok = !w.cut })
		return ok
	}
	if reachable() {
		if err := validate(request); err != nil {
			return nil, err
		}
		if answer, err = handle(ctx, request); reachable() {
			return answer, err
		}
	}
	return nil, status.Error(codes.Unavailable, "no route to the worker")
}

// checkRoom needs the lock.
func (w *Worker) checkRoom() error {
	actors := 0
	for id := range w.sandboxes {
		if w.statuses[id].GetPod() == nil {
			actors++
		}
	}
	if limit := int(w.info.GetMaxActors()); w.info.GetDraining() || limit > 0 && actors >= limit {
		return status.Error(codes.ResourceExhausted, "the worker is full or draining")
	}
	return nil
}

func (w *Worker) localSnapshots() (names []string) {
	w.locked(func() {
		for name := range w.snapshots {
			if w.local[name] {
				names = append(names, name)
			}
		}
	})
	slices.Sort(names)
	return names
}

// Attach reports a pod that waits for its first policy. Its sandbox has the pod's name.
func (w *Worker) Attach(pod *workerv1.Pod) {
	id := "sandbox-" + pod.GetUid()
	sandbox := &Sandbox{Activation: &workerv1.Activation{Id: id, Name: pod.GetName()}}
	sandbox.life, sandbox.kill = context.WithCancel(context.Background())
	w.locked(func() {
		w.sandboxes[id], w.names[id] = sandbox, pod.GetName()
		w.publish(&workerv1.ActorStatus{Id: id, Phase: workerv1.ActorStatus_STARTING, Pod: pod})
	})
}

// Report changes a sandbox's status.
func (w *Worker) Report(name string, change func(*workerv1.ActorStatus)) {
	w.locked(func() { w.update(w.named(name), change) })
}

// EndStartup implements workerv1.WorkerServer.
func (w *Worker) EndStartup(ctx context.Context, req *workerv1.EndStartupRequest) (*workerv1.EndStartupResponse, error) {
	return &workerv1.EndStartupResponse{}, w.reach(ctx, EndStartup, req.GetId())
}
