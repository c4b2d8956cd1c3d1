// Package records reads a sandbox's output and audit log, which lie on each worker that it has run on.
package records

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Workers holds clients by the worker's name.
type Workers = map[string]workerv1.WorkerClient

// Follow asks for new records too. It returns once no more are to be expected, or with the error of its context. A nil
// Follow asks only for what has been recorded.
type Follow func(context.Context) error

// Source has the output and the audit log of one sandbox.
type Source interface {
	Logs(ctx context.Context, follow Follow, send func(*workerv1.LogEntry) error) error
	Egress(ctx context.Context, follow Follow, send func(*workerv1.EgressRecord) error) error
}

// Sandbox is the Source that asks workers.
type Sandbox struct {
	// ID is the sandbox's on the workers. owner takes its place for an audit log that is found by its object's name.
	ID    string
	owner *workerv1.Owner
	// Workers are asked in turn. One that fails is passed over, unless it is Current, on which the sandbox runs.
	Workers Workers
	Current string
}

// Logs sends the output, oldest first.
func (s Sandbox) Logs(ctx context.Context, follow Follow, send func(*workerv1.LogEntry) error) error {
	return (&merge[workerv1.LogEntry]{
		Sandbox: s, send: send,
		open: func(ctx context.Context, worker workerv1.WorkerClient, follow bool) (workerv1.Worker_LogsClient, error) {
			return worker.Logs(ctx, &workerv1.LogsRequest{Id: s.ID, Follow: follow})
		},
		timeOf: func(entry *workerv1.LogEntry) time.Time { return entry.GetTime().AsTime() },
	}).run(ctx, follow)
}

// Egress sends the audit records, oldest first.
func (s Sandbox) Egress(ctx context.Context, follow Follow, send func(*workerv1.EgressRecord) error) error {
	return (&merge[workerv1.EgressRecord]{
		Sandbox: s, send: send,
		open: func(ctx context.Context, worker workerv1.WorkerClient, follow bool) (workerv1.Worker_EgressClient, error) {
			return worker.Egress(ctx, &workerv1.EgressRequest{Id: s.ID, Owner: s.owner, Follow: follow})
		},
		timeOf: func(message *workerv1.EgressRecord) time.Time {
			var record audit.Record
			_ = json.Unmarshal(message.GetJson(), &record) // The caller reports a record that cannot be read.
			return record.Time
		},
	}).run(ctx, follow)
}
