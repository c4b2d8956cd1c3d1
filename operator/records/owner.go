package records

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// listTimeout keeps one worker that hangs from hiding the logs of the others.
const listTimeout = 10 * time.Second

// Owner is a name under which workers keep audit logs, whether or not an object has it now.
type Owner struct {
	Key     store.Key
	Workers Workers
}

// Log is the audit log of one of the objects that have had a name.
type Log struct {
	*workerv1.AuditLog
	// Sandbox reads it.
	Sandbox Sandbox
}

// List returns the logs on the workers that answer, oldest first, and fails if none does. An empty uid matches all.
func (o Owner) List(ctx context.Context, uid string) (logs []Log, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	names := slices.Sorted(maps.Keys(o.Workers))
	answers, errs := make([]*workerv1.ListAuditLogsResponse, len(names)), make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			answers[i], errs[i] = o.Workers[name].ListAuditLogs(ctx, &workerv1.ListAuditLogsRequest{Owner: o.withUID(uid)})
		})
	}
	asking.Wait()
	// The archive is sorted first, and its error only repeats that of the workers.
	if last := len(names) - 1; !slices.Contains(errs, nil) && last >= 0 && names[last] != archiveName {
		return nil, WorkerError(errs[last])
	}

	// An object has a part on each worker that it has run on, and a pod has one for each of its sandboxes.
	var parts []*workerv1.AuditLog
	holders := map[*workerv1.AuditLog]string{}
	for i, name := range names {
		for _, part := range answers[i].GetLogs() {
			parts, holders[part] = append(parts, part), name
		}
	}
	slices.SortStableFunc(parts, func(a, b *workerv1.AuditLog) int { return a.GetCreated().AsTime().Compare(b.GetCreated().AsTime()) })
	byUID := map[string]Log{}
	for _, part := range parts {
		log, seen := byUID[part.GetUid()]
		if !seen {
			log = Log{AuditLog: part, Sandbox: Sandbox{owner: o.withUID(part.GetUid()), Workers: Workers{}}}
			logs, byUID[part.GetUid()] = append(logs, log), log
		}
		log.Deleted, log.Expires = part.GetDeleted(), part.GetExpires()
		log.Sandbox.Workers[holders[part]] = o.Workers[holders[part]]
	}
	return logs, nil
}

// Newest returns the last of List.
func (o Owner) Newest(ctx context.Context, uid string) (Log, error) {
	logs, err := o.List(ctx, uid)
	if err != nil {
		return Log{}, err
	} else if len(logs) == 0 {
		return Log{}, failure.New(codes.NotFound, "there is no audit log of %s in the namespace %s", o.Key, o.Key.Namespace)
	}
	return logs[len(logs)-1], nil
}

func (o Owner) withUID(uid string) *workerv1.Owner {
	return &workerv1.Owner{Namespace: o.Key.Namespace, Kind: string(o.Key.Kind), Name: o.Key.Name, Uid: uid}
}
