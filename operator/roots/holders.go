package roots

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// Holder is an actor, a checkpoint, a job or a pod that trusts a gateway root which has been replaced, or that may do so.
type Holder struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Root is empty where none is recorded, and the holder may then trust any of the old ones.
	Root trust.RootID `json:"root,omitempty"`
}

// Needs reports whether the holder may stop working if a root is retired.
func (h Holder) Needs(root trust.RootID) bool { return h.Root == "" || h.Root == root }

// Holders returns those among actors, checkpoints and jobs. pods are the unfinished ones under the RuntimeClass.
func (s Status) Holders(objects []v1alpha1.Object, pods []metav1.ObjectMeta) (holders []Holder) {
	_, anyPrevious := trust.Find(s.Gateway, trust.Previous)
	// An object's time is rounded down, which can only add a holder.
	early := func(obj metav1.Object) bool { return s.Since.IsZero() || !obj.GetCreationTimestamp().After(s.Since) }
	add := func(kind string, obj metav1.Object, root trust.RootID, inDoubt bool) {
		if state := s.StateOf(root); root == "" && inDoubt && anyPrevious || root != "" && (state == trust.Previous || state == trust.Retired) {
			holders = append(holders, Holder{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName(), Root: root})
		}
	}
	for _, obj := range objects {
		switch obj := obj.(type) {
		case *v1alpha1.Actor:
			if hasProcesses(obj) {
				// A fork and a recovered actor have processes that are older than they are.
				inherits := obj.Spec.ForkFrom != "" || obj.Spec.FromCheckpoint != "" || obj.Spec.RecoverFrom != ""
				add(v1alpha1.KindActor.Singular(), obj, trust.RootID(obj.Status.TrustedRoot), inherits || early(obj))
			}
		case *v1alpha1.Checkpoint:
			if obj.Status.Snapshot != "" && !obj.Status.SnapshotInfo.FilesOnly {
				add(v1alpha1.KindCheckpoint.Singular(), obj, trust.RootID(obj.Status.TrustedRoot), true)
			}
		case *v1alpha1.AgentSandbox:
			if obj.Status.Launched && obj.Status.CompletionTime == nil {
				add(v1alpha1.KindAgentSandbox.Singular(), obj, "", early(obj))
			}
		}
	}
	for i := range pods {
		add("pod", &pods[i], "", early(&pods[i]))
	}
	return holders
}

// hasProcesses is false for an actor that will next start from a golden snapshot.
func hasProcesses(actor *v1alpha1.Actor) bool {
	switch actor.Status.Phase {
	case v1alpha1.ActorStarting, v1alpha1.ActorRunning, v1alpha1.ActorSuspending:
		return true
	}
	return actor.Status.Snapshot != "" || actor.Status.PendingSnapshot != nil
}
