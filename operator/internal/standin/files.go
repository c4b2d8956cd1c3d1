package standin

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// SaveFiles and Terminate are points at the start of those calls.
const (
	SaveFiles = "SaveFiles"
	Terminate = "Terminate"
)

// Files are the contents of the files that an actor has written, by path.
type Files map[string]string

// workspace is an actor's files on one worker, or a backup of them. They are as a sandbox has left them.
type workspace struct {
	files      Files
	generation uint64
	workload   *workerv1.RunRequest
	base       string
	owner      string
	changed    time.Time
}

// Write sets a file of a running actor.
func (w *Worker) Write(name, path, content string) {
	w.locked(func() { w.named(name).workspace.write(path, content) })
}

// Read returns a file of a running actor, or "".
func (w *Worker) Read(name, path string) (content string) {
	w.locked(func() { content = w.named(name).workspace.files[path] })
	return content
}

func (s *workspace) write(path, content string) { s.files[path], s.changed = content, time.Now() }

// BackUp uploads a running actor's files to the store that the workers share.
func (w *Worker) BackUp(name string) {
	w.locked(func() {
		sandbox := w.named(name)
		backup := *sandbox.workspace
		backup.files = maps.Clone(backup.files)
		w.backups[sandbox.Activation.GetId()] = &backup
	})
}

// KeepFilesInMemory makes a running actor like one that the first release booted.
func (w *Worker) KeepFilesInMemory(name string) {
	w.locked(func() {
		delete(w.workspaces, w.named(name).Activation.GetId())
		w.update(w.named(name), func(s *workerv1.ActorStatus) { s.Files.InMemory = true })
	})
}

// DamageMemory makes a snapshot fail to restore, which nothing shows before. Its files stay whole.
func (w *Worker) DamageMemory(snapshot string) {
	w.locked(func() {
		damaged := w.snapshots[snapshot]
		damaged.damaged = true
		w.snapshots[snapshot] = damaged
	})
}

// Unsaved returns the ids that have a workspace or a backup.
func (w *Worker) Unsaved() (ids []string) {
	w.locked(func() { ids = slices.AppendSeq(slices.Collect(maps.Keys(w.workspaces)), maps.Keys(w.backups)) })
	slices.Sort(ids)
	return slices.Compact(ids)
}

// newestFiles drops an actor's files of earlier generations, and returns those that count, or nil. It needs the lock.
func (w *Worker) newestFiles(a *workerv1.Activation) (*workspace, workerv1.Files_Source) {
	id, wanted := a.GetId(), a.GetWorkspace()
	for _, kept := range []map[string]*workspace{w.workspaces, w.backups} {
		if kept[id] != nil && kept[id].generation < wanted.GetGeneration() {
			delete(kept, id)
		}
	}
	switch {
	case wanted != nil && w.workspaces[id] != nil:
		return w.workspaces[id], workerv1.Files_WORKSPACE
	case wanted.GetUnsaved() && w.backups[id] != nil:
		return w.backups[id], workerv1.Files_BACKUP
	}
	return nil, workerv1.Files_SNAPSHOT
}

// restoreRefusal returns the error for a snapshot whose memory does not suit an actor's files, or nil. It needs the lock.
func (w *Worker) restoreRefusal(a *workerv1.Activation, from saved) error {
	newest, _ := w.newestFiles(a)
	changed := newest != nil && !maps.Equal(newest.files, from.files)
	if !changed && !from.filesOnly {
		return nil
	}
	refusal, _ := status.New(codes.FailedPrecondition, "the actor must boot").WithDetails(&workerv1.BootRequired{FilesChanged: changed})
	return refusal.Err()
}

// openFiles gives a sandbox an actor's newest files, or else those of a snapshot. It returns nil if it has neither, and
// needs the lock.
func (w *Worker) openFiles(sandbox *Sandbox, snapshot string) *workerv1.Files {
	a := sandbox.Activation
	from, exists := w.snapshots[snapshot]
	opened := workspace{files: from.files, generation: a.GetWorkspace().GetGeneration(), workload: from.workload, base: from.base, changed: time.Now()}
	if from.golden {
		opened.base = snapshot
	}
	newest, source := w.newestFiles(a)
	if newest != nil {
		opened = *newest
	} else if snapshot != "" && !exists {
		return nil
	}
	report := &workerv1.Files{Source: source, Generation: opened.generation, InMemory: a.GetWorkspace() == nil}
	if source == workerv1.Files_BACKUP {
		report.BackupTime = timestamppb.New(opened.changed)
	}
	if len(sandbox.Workload.GetContainers()) == 0 {
		sandbox.Workload = opened.workload
	}
	if path, before := sandbox.Env("SHIPS"), (&Sandbox{Workload: opened.workload}); opened.files[path] != "" && before.Env("SHIPS") != path {
		report.Conflicts, report.ConflictCount = []string{path}, 1
	}
	files := Files{}
	maps.Copy(files, opened.files)
	opened.files, opened.workload, opened.owner = files, sandbox.Workload, a.GetOwner()
	if sandbox.workspace, sandbox.base = &opened, opened.base; !report.GetInMemory() {
		w.workspaces[a.GetId()] = sandbox.workspace
	}
	return report
}

// SaveFiles implements workerv1.WorkerServer.
func (w *Worker) SaveFiles(ctx context.Context, req *workerv1.SaveFilesRequest) (*workerv1.CheckpointResponse, error) {
	a := req.GetActivation()
	if err := w.reach(ctx, SaveFiles, a.GetId()); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sandboxes[a.GetId()] != nil {
		return nil, status.Error(codes.FailedPrecondition, "the actor has a sandbox")
	}
	w.endRescue(a.GetId())
	if _, taken := w.snapshots[req.GetSnapshot()]; taken {
		return nil, status.Error(codes.AlreadyExists, "the snapshot exists")
	}
	newest, _ := w.newestFiles(a)
	if last, stored := w.snapshots[req.GetFilesFrom()]; newest == nil || stored && maps.Equal(newest.files, last.files) {
		return nil, status.Error(codes.NotFound, "no newer files")
	}
	w.snapshots[req.GetSnapshot()], w.local[req.GetSnapshot()] = saved{
		workload: newest.workload, base: newest.base, owner: a.GetOwner(), created: time.Now(),
		files: maps.Clone(newest.files), generation: newest.generation, filesOnly: true,
	}, true
	return &workerv1.CheckpointResponse{SizeBytes: 1, StoredBytes: 1}, nil
}
