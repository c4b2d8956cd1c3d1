package worker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// watcher is one Watch call. It holds each actor's latest status only, so a slow one delays nobody and stays small.
type watcher struct {
	unsent map[string]*workerv1.ActorStatus
	// info is nil once it has been sent.
	info *workerv1.WorkerInfo
	wake chan struct{}
}

func (w *watcher) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// update changes an actor's status and returns it.
func (w *Worker) update(e *entry, change func(*workerv1.ActorStatus)) *workerv1.ActorStatus {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := proto.CloneOf(e.status)
	change(next)
	if w.entries[e.id] == e && !proto.Equal(next, e.status) {
		w.publish(e, next)
	}
	return next
}

func (w *Worker) forget(e *entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.entries[e.id] == e {
		delete(w.entries, e.id)
		gone := &workerv1.ActorStatus{Id: e.id, Phase: workerv1.ActorStatus_GONE}
		// A watcher may get this status in place of the one before, which says why the pod has ended.
		if pod := e.status.GetPod(); pod != nil {
			gone.Pod, gone.FetchFailure = pod, e.status.GetFetchFailure()
		}
		w.publish(e, gone)
	}
}

// policyNewsDelay keeps the statuses of a revocation's first actors from delaying its last.
const policyNewsDelay = 200 * time.Millisecond

// notePolicy raises an actor's policy version. Watchers hear of it with the next other change, or after the delay.
func (w *Worker) notePolicy(e *entry, version uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.entries[e.id] != e || version <= e.status.GetPolicyVersion() {
		return
	}
	next := proto.CloneOf(e.status)
	next.PolicyVersion = version
	w.stage(e, next)
	if w.policyNews == nil {
		w.policyNews = time.AfterFunc(policyNewsDelay, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.policyNews = nil
			w.nudgeWatchers()
		})
	}
}

// publish needs the lock, as its two halves do.
func (w *Worker) publish(e *entry, status *workerv1.ActorStatus) {
	w.stage(e, status)
	w.nudgeWatchers()
}

func (w *Worker) stage(e *entry, status *workerv1.ActorStatus) {
	w.sequence++
	status.Sequence, e.status = w.sequence, status
	for watcher := range w.watchers {
		watcher.unsent[e.id] = status
	}
}

func (w *Worker) nudgeWatchers() {
	for watcher := range w.watchers {
		watcher.nudge()
	}
}

func (w *Worker) countPhase(phase workerv1.ActorStatus_Phase) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.entries {
		if e.status.GetPhase() == phase {
			count++
		}
	}
	return count
}

// Watch implements workerv1.WorkerServer.
func (w *Worker) Watch(_ *workerv1.WatchRequest, stream grpc.ServerStreamingServer[workerv1.WatchEvent]) error {
	self := &watcher{unsent: map[string]*workerv1.ActorStatus{}, wake: make(chan struct{}, 1)}
	w.mu.Lock()
	for id, e := range w.entries {
		self.unsent[id] = e.status
	}
	self.info, w.watchers[self] = w.info(), struct{}{}
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watchers, self)
	}()

	err := w.sendUnsent(self, stream)
	if err == nil {
		err = stream.Send(&workerv1.WatchEvent{Event: &workerv1.WatchEvent_Synced{Synced: true}})
	}
	for err == nil {
		select {
		case <-stream.Context().Done():
			return nil
		case <-self.wake:
			err = w.sendUnsent(self, stream)
		}
	}
	return err
}

func (w *Worker) sendUnsent(self *watcher, stream grpc.ServerStreamingServer[workerv1.WatchEvent]) error {
	w.mu.Lock()
	statuses := slices.Collect(maps.Values(self.unsent))
	clear(self.unsent)
	info := self.info
	self.info = nil
	w.mu.Unlock()
	if info != nil {
		if err := stream.Send(&workerv1.WatchEvent{Event: &workerv1.WatchEvent_Info{Info: info}}); err != nil {
			return err
		}
	}
	slices.SortFunc(statuses, func(a, b *workerv1.ActorStatus) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	for _, status := range statuses {
		if err := stream.Send(&workerv1.WatchEvent{Event: &workerv1.WatchEvent_Status{Status: status}}); err != nil {
			return err
		}
	}
	return nil
}
