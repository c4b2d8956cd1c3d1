package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Revision fixes a source's runtime inputs and has one golden snapshot. The operator makes it, and removes it once
// neither its source nor any actor or checkpoint uses it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=sluice
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.sourceRef.name`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Revision struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a revision is immutable"
	Spec RevisionSpec `json:"spec"`
	// +optional
	Status RevisionStatus `json:"status,omitzero"`
}

// RevisionSpec never changes.
type RevisionSpec struct {
	SourceRef SourceRef `json:"sourceRef"`
	// SourceUID tells the source from a later one of the same name.
	SourceUID types.UID `json:"sourceUID"`
	// Inputs is the hash of the runtime inputs as they were written, before the images were pinned.
	Inputs string `json:"inputs"`
	// Workload has its images pinned to their content.
	Workload     `json:",inline"`
	Integrations `json:",inline"`
	// ModelEndpoint is what model.gatewayRef stood for when the revision was made.
	ModelEndpoint *ModelEndpoint `json:"modelEndpoint,omitempty"`
	// ImagePullSecrets are those of the template when the revision was made. They serve once the template is gone.
	ImagePullSecrets []LocalRef `json:"imagePullSecrets,omitempty"`
	// IdleTimeout is that of the template when the revision was made. It serves once the template is gone.
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`
	// RestartPolicy is that of the template when the revision was made. It serves once the template is gone.
	RestartPolicy RestartPolicy `json:"restartPolicy,omitempty"`
	// BackupInterval is that of the template when the revision was made. It serves once the template is gone.
	BackupInterval *metav1.Duration `json:"backupInterval,omitempty"`
	// WorkerPoolRef is that of the template when the revision was made. It serves once the template is gone.
	WorkerPoolRef *LocalRef `json:"workerPoolRef,omitempty"`
}

// Template returns the spec of the template that the revision was made from, less its policies and its spares.
func (s *RevisionSpec) Template() SandboxTemplateSpec {
	return SandboxTemplateSpec{
		Workload: s.Workload, ImagePullSecrets: s.ImagePullSecrets, IdleTimeout: s.IdleTimeout, RestartPolicy: s.RestartPolicy,
		BackupInterval: s.BackupInterval, WorkerPoolRef: s.WorkerPoolRef,
	}
}

// RevisionPhase is how far the golden build has come.
type RevisionPhase string

// The phases of a revision.
const (
	RevisionBuilding RevisionPhase = "Building"
	RevisionReady    RevisionPhase = "Ready"
	// RevisionFailed lasts through retries, until one succeeds or the grants or Secrets change.
	RevisionFailed RevisionPhase = "Failed"
)

// RevisionStatus follows the golden build.
type RevisionStatus struct {
	Phase RevisionPhase `json:"phase,omitempty"`
	// Snapshot names the golden snapshot.
	Snapshot  string `json:"snapshot,omitempty"`
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// Rebuilds counts the golden snapshots that could not be restored. Snapshot names the last until the next is ready.
	Rebuilds int32 `json:"rebuilds,omitempty"`
	// Discarded names the golden snapshots that a rebuild has replaced, until they are deleted.
	Discarded []string `json:"discarded,omitempty"`
	// Worker and WorkerUID name the worker of a pool that may have a build's sandbox. They are stored before it starts.
	Worker    string    `json:"worker,omitempty"`
	WorkerUID types.UID `json:"workerUID,omitempty"`
	// Attempts counts the builds that were started.
	Attempts int32 `json:"attempts,omitempty"`
	// AttemptedWith is what the latest build started with.
	// +optional
	AttemptedWith BuildInputs `json:"attemptedWith,omitzero"`
	// Grants takes over from the source's once that is deleted. It has no rules, and versions the pinned Secrets.
	// +optional
	Grants Grants `json:"grants,omitzero"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// BuildInputs is what, outside the revision, decides whether a build can succeed.
type BuildInputs struct {
	PolicyVersion int64 `json:"policyVersion,omitempty"`
	// Secrets are those for images and artifacts.
	Secrets []ObservedSecret `json:"secrets,omitempty"`
}

// RevisionList is a list of Revision.
//
// +kubebuilder:object:root=true
type RevisionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Revision `json:"items"`
}
