package service

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/halfclose"
	"github.com/sluice-dev/sluice/internal/unixsock"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/records"
)

// KindPod is a pod under the RuntimeClass. It has an audit log and a policy, and is not in the store.
const KindPod v1alpha1.Kind = "Pod"

// Platform is all that the service does differently on one machine and on a cluster.
type Platform interface {
	// Requester names who has made a call, for the audit log.
	Requester(ctx context.Context) string
	// ReconnectGrace is how long a caller whose connection has ended may take to make another.
	ReconnectGrace() time.Duration
	// Admit refuses a valid object that cannot work here.
	Admit(obj v1alpha1.Object) error
	// Check returns why the caller may not make these writes of an apply and, for a dry run, why the store would refuse them.
	Check(ctx context.Context, writes []v1alpha1.Object, dryRun bool) error
	// Secret returns a Secret or nil. One that is hidden from the store has only its metadata. readable is false if the
	// caller may not know of it.
	Secret(ctx context.Context, key store.Key) (secret v1alpha1.Object, readable bool)
	// Usage returns what model gateways have metered in a namespace, or in all for "".
	Usage(ctx context.Context, namespace string) (model.Report, error)
	// Pod returns a pod under the RuntimeClass.
	Pod(ctx context.Context, key store.Key) (*corev1.Pod, error)
	// Job returns the records of a job. With wait, it waits for them to begin.
	Job(ctx context.Context, job *v1alpha1.AgentSandbox, wait bool) (records.Source, error)
	// AuditOwner says where the audit logs of a job or a pod are, also after its deletion.
	AuditOwner(key store.Key) (records.Owner, error)
}

// Machine is the Platform of a daemon, whose worker runs the jobs too, and which has no pods.
type Machine struct {
	Store   store.Reader
	Workers func() records.Workers
	// Ledger is nil without model gateways.
	Ledger *model.Ledger
}

// Requester implements Platform.
func (Machine) Requester(ctx context.Context) string {
	if peer := unixsock.PeerOf(halfclose.Accepted(ctx)); peer != nil {
		return peer.User()
	}
	return "a local caller"
}

// ReconnectGrace implements Platform. A socket ends only with its caller.
func (Machine) ReconnectGrace() time.Duration { return 0 }

// Admit implements Platform.
func (Machine) Admit(obj v1alpha1.Object) error {
	if key := store.KeyOf(obj); key.Kind == v1alpha1.KindWorkerPool {
		return failure.New(codes.InvalidArgument, "%s needs a cluster, and this machine is its own only worker", key).
			WithRemedy("remove it, or pass --kubeconfig or --context")
	}
	return nil
}

// Check implements Platform. The embedded store has no rules of its own.
func (Machine) Check(context.Context, []v1alpha1.Object, bool) error { return nil }

// Secret implements Platform.
func (m Machine) Secret(_ context.Context, key store.Key) (v1alpha1.Object, bool) {
	return m.Store.Get(key), true
}

// Usage implements Platform.
func (m Machine) Usage(_ context.Context, namespace string) (model.Report, error) {
	if m.Ledger == nil {
		return model.Report{}, nil
	}
	return m.Ledger.Report(namespace), nil
}

// Pod implements Platform.
func (Machine) Pod(_ context.Context, key store.Key) (*corev1.Pod, error) { return nil, noPods(key) }

// Job implements Platform.
func (m Machine) Job(_ context.Context, job *v1alpha1.AgentSandbox, _ bool) (records.Source, error) {
	return records.Sandbox{ID: workerid.Job(job), Workers: m.Workers()}, nil
}

// AuditOwner implements Platform.
func (m Machine) AuditOwner(key store.Key) (records.Owner, error) {
	if key.Kind == KindPod {
		return records.Owner{}, noPods(key)
	}
	return records.Owner{Key: key, Workers: m.Workers()}, nil
}

func noPods(key store.Key) error {
	return failure.New(codes.InvalidArgument, "%s is on a cluster", key).WithRemedy("pass --kubeconfig or --context")
}
