package roots

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestHoldersAreWhatMayHaveBootedBeforeTheRotationEnded(t *testing.T) {
	since := time.Now()
	status := Status{Since: since, Gateway: []trust.Root{{ID: "old", State: trust.Previous}, {ID: "new", State: trust.Current}}}
	before := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(since)}
	}
	after := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(since.Add(time.Second))}
	}
	running := v1alpha1.ActorStatus{Phase: v1alpha1.ActorRunning}
	checkpoint := func(name, root string, filesOnly bool) *v1alpha1.Checkpoint {
		saved := &v1alpha1.Checkpoint{ObjectMeta: after(name)}
		saved.Status.Snapshot, saved.Status.TrustedRoot, saved.Status.SnapshotInfo.FilesOnly = "s", root, filesOnly
		return saved
	}
	objects := []v1alpha1.Object{
		&v1alpha1.Actor{ObjectMeta: before("running"), Status: running},
		&v1alpha1.Actor{ObjectMeta: before("suspended"), Status: v1alpha1.ActorStatus{Phase: v1alpha1.ActorSuspended, Snapshot: "s"}},
		&v1alpha1.Actor{ObjectMeta: before("never-started"), Status: v1alpha1.ActorStatus{Phase: v1alpha1.ActorSuspended}},
		&v1alpha1.Actor{ObjectMeta: after("new"), Status: running},
		&v1alpha1.Actor{ObjectMeta: after("fork"), Spec: v1alpha1.ActorSpec{ForkFrom: "running"}, Status: running},
		&v1alpha1.Actor{ObjectMeta: after("recovered"), Spec: v1alpha1.ActorSpec{RecoverFrom: "s"}, Status: running},
		&v1alpha1.Actor{ObjectMeta: before("started-late"), Status: v1alpha1.ActorStatus{Phase: v1alpha1.ActorRunning, TrustedRoot: "new"}},
		&v1alpha1.Actor{ObjectMeta: after("recorded"), Status: v1alpha1.ActorStatus{Phase: v1alpha1.ActorRunning, TrustedRoot: "old"}},
		checkpoint("old-memory", "old", false),
		checkpoint("new-memory", "new", false),
		checkpoint("no-memory", "old", true),
		&v1alpha1.AgentSandbox{ObjectMeta: before("job"), Status: v1alpha1.AgentSandboxStatus{Launched: true}},
		&v1alpha1.AgentSandbox{ObjectMeta: before("done"), Status: v1alpha1.AgentSandboxStatus{Launched: true, CompletionTime: &metav1.MicroTime{}}},
		&v1alpha1.AgentSandbox{ObjectMeta: after("new-job"), Status: v1alpha1.AgentSandboxStatus{Launched: true}},
	}
	names := func() (names []string) {
		for _, holder := range status.Holders(objects, []metav1.ObjectMeta{before("pod"), after("new-pod")}) {
			names = append(names, holder.Name)
		}
		return names
	}
	assert.Equal(t, []string{"running", "suspended", "fork", "recovered", "recorded", "old-memory", "job", "pod"}, names())
	status.Since = time.Time{}
	assert.Subset(t, names(), []string{"new", "new-job", "new-pod"}, "some worker may still give out the old root")
	status.Gateway[0].State = trust.Retired
	assert.Equal(t, []string{"recorded", "old-memory"}, names())
}
