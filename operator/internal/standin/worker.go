// Package standin is a worker for the operator's tests. It runs no sandboxes, and lets a test slow or fail any call. It
// passes test/fixture/workercontract, as the real worker does: add a case there for any behaviour that you add here.
//
// A workload is described by its first container's environment. FETCH=URL must be allowed before it is ready, and so
// must RESTORE_FETCH=URL after a restore. When denied it exits, unless ON_DENIAL is "hang" or "retry". EXIT=1 makes it
// crash, and CLOSED_PORT=PORT refuse connections to that port. EXIT_IF=PATH makes it crash in a boot on files that
// include PATH, and SHIPS=PATH stands for an image that has that file. Its memory is a count of the requests that it has served.
package standin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// The points at which a Fault is called. Each but Boot and Purge is the start of a call.
const (
	ResolveImage = "ResolveImage"
	Run          = "Run"
	Restore      = "Restore"
	// Boot follows Run or Restore once the sandbox has its policy.
	Boot        = "Boot"
	Checkpoint  = "Checkpoint"
	ApplyPolicy = "ApplyPolicy"
	Connect     = "Connect"
	Exec        = "Exec"
	// Purge follows a Terminate that purges, once the worker's own records are gone.
	Purge = "Purge"
)

// Fault may block, or fail a call. subject is the actor's name, a golden build's revision, or the image.
type Fault func(ctx context.Context, subject string) error

// Worker implements workerv1.WorkerServer.
type Worker struct {
	workerv1.UnimplementedWorkerServer
	// Client reaches the worker over gRPC.
	Client  workerv1.WorkerClient
	ingress *ingress

	// mu, snapshots and backups are shared by the workers of a pool.
	mu *sync.Mutex
	// changed is closed and replaced after each change of what follows.
	changed   chan struct{}
	faults    map[string]Fault
	calls     map[string]int
	app       http.Handler
	names     map[string]string
	sandboxes map[string]*Sandbox
	statuses  map[string]*workerv1.ActorStatus
	sequence  uint64
	snapshots map[string]saved
	records   map[string]bool
	// These three are by id.
	workspaces, backups map[string]*workspace
	rescues             map[string]*Sandbox
	tags                map[string]int
	images              map[string]bool
	spares              map[string]uint32
	// watches counts the times that the watches were broken.
	watches int
	pooled
}

// New serves a worker until the test ends.
func New(t testing.TB) *Worker {
	return serve(t, new(sync.Mutex), map[string]saved{}, map[string]*workspace{})
}

func serve(t testing.TB, mu *sync.Mutex, snapshots map[string]saved, backups map[string]*workspace) *Worker {
	w := &Worker{
		mu: mu, pooled: pooled{info: &workerv1.WorkerInfo{}, local: map[string]bool{}},
		changed: make(chan struct{}), faults: map[string]Fault{}, calls: map[string]int{}, names: map[string]string{},
		sandboxes: map[string]*Sandbox{}, statuses: map[string]*workerv1.ActorStatus{}, snapshots: snapshots,
		records: map[string]bool{}, tags: map[string]int{}, images: map[string]bool{},
		workspaces: map[string]*workspace{}, backups: backups, rescues: map[string]*Sandbox{},
	}
	w.ingress = serveIngress(t, w)
	listener, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.UnaryInterceptor(w.admit))
	workerv1.RegisterWorkerServer(server, w)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:worker", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	w.Client = workerv1.NewWorkerClient(conn)
	return w
}

func (w *Worker) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// Inject sets the fault at one point. nil removes it.
func (w *Worker) Inject(point string, fault Fault) { w.locked(func() { w.faults[point] = fault }) }

// Calls returns how often a point has been reached.
func (w *Worker) Calls(point string) (n int) {
	w.locked(func() { n = w.calls[point] })
	return n
}

// reach counts a point and runs its fault. subject may be an id.
func (w *Worker) reach(ctx context.Context, point, subject string) error {
	w.mu.Lock()
	w.calls[point]++
	fault := w.faults[point]
	if name, ok := w.names[subject]; ok {
		subject = name
	}
	w.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(ctx, subject)
}

// MoveTag makes an image resolve to new content.
func (w *Worker) MoveTag(image string) { w.locked(func() { w.tags[image]++ }) }

// Snapshots returns the names of the snapshots.
func (w *Worker) Snapshots() (names []string) {
	w.locked(func() { names = slices.Sorted(maps.Keys(w.snapshots)) })
	return names
}

// Records returns the ids that have logs.
func (w *Worker) Records() (ids []string) {
	w.locked(func() { ids = slices.Sorted(maps.Keys(w.records)) })
	return ids
}

// Images returns the pinned images in the cache.
func (w *Worker) Images() (images []string) {
	w.locked(func() { images = slices.Sorted(maps.Keys(w.images)) })
	return images
}

// ResolveImage implements workerv1.WorkerServer.
func (w *Worker) ResolveImage(ctx context.Context, req *workerv1.ResolveImageRequest) (*workerv1.ResolveImageResponse, error) {
	if err := w.reach(ctx, ResolveImage, req.GetImage()); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	pinned := w.pin(req.GetImage())
	w.images[pinned] = true
	return &workerv1.ResolveImageResponse{Pinned: pinned}, nil
}

// pin needs the lock.
func (w *Worker) pin(image string) string {
	if strings.Contains(image, "@sha256:") {
		return image
	}
	return fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256(fmt.Append(nil, image, w.tags[image])))
}

// RemoveImage implements workerv1.WorkerServer.
func (w *Worker) RemoveImage(_ context.Context, req *workerv1.RemoveImageRequest) (*workerv1.RemoveImageResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, sandbox := range w.sandboxes {
		if slices.ContainsFunc(sandbox.Workload.GetContainers(), func(c *workerv1.Container) bool { return w.pin(c.GetImage()) == req.GetPinned() }) {
			return nil, status.Error(codes.FailedPrecondition, "a sandbox is using the image")
		}
	}
	delete(w.images, req.GetPinned())
	return &workerv1.RemoveImageResponse{}, nil
}

// publish needs the lock.
func (w *Worker) publish(next *workerv1.ActorStatus) *workerv1.ActorStatus {
	w.sequence++
	next.Sequence, w.statuses[next.GetId()] = w.sequence, next
	w.wake()
	return next
}

func (w *Worker) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// Reboot loses every sandbox and status, and breaks the watches. The workspaces stay.
func (w *Worker) Reboot() {
	w.locked(func() {
		for _, sandbox := range w.sandboxes {
			w.end(sandbox)
		}
		clear(w.statuses)
		w.sequence = 0
		w.watches++
		w.wake()
	})
}

func bySequence(a, b *workerv1.ActorStatus) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) }

// Watch implements workerv1.WorkerServer.
func (w *Worker) Watch(_ *workerv1.WatchRequest, stream workerv1.Worker_WatchServer) error {
	var sent uint64
	var watches int
	var info *workerv1.WorkerInfo
	for first := true; ; first = false {
		var events []*workerv1.WatchEvent
		var unsent []*workerv1.ActorStatus
		w.mu.Lock()
		if info != w.info {
			info = w.info
			events = append(events, &workerv1.WatchEvent{Event: &workerv1.WatchEvent_Info{Info: info}})
		}
		for _, s := range w.statuses {
			if s.GetSequence() > sent && (!first || s.GetPhase() != workerv1.ActorStatus_GONE) {
				unsent = append(unsent, s)
			}
		}
		slices.SortFunc(unsent, bySequence)
		for _, s := range unsent {
			events = append(events, &workerv1.WatchEvent{Event: &workerv1.WatchEvent_Status{Status: s}})
		}
		broken, changed := w.cut || !first && watches != w.watches, w.changed
		sent, watches = w.sequence, w.watches
		w.mu.Unlock()
		if broken {
			return status.Error(codes.Unavailable, "the worker restarted")
		}
		if first {
			events = append(events, &workerv1.WatchEvent{Event: &workerv1.WatchEvent_Synced{Synced: true}})
		}
		for _, event := range events {
			if err := stream.Send(event); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}
