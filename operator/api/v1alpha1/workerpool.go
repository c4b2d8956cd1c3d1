package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Bounds on a pool.
const (
	MaxPoolReplicas = 1000
	MaxPoolActors   = 10000
)

// WorkerPool is a set of worker pods that host the actors of its namespace. It exists on clusters only.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=sluice
// +kubebuilder:validation:XValidation:rule=`size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')`,message="metadata.name is not a valid name: use up to 63 lower-case letters, digits and dashes"
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Replicas",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Max-Actors",type=integer,JSONPath=`.spec.maxActors`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type WorkerPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Spec WorkerPoolSpec `json:"spec"`
	// +optional
	Status WorkerPoolStatus `json:"status,omitzero"`
}

// WorkerPoolSpec says how many workers there are, and where.
type WorkerPoolSpec struct {
	// Replicas is the number of worker pods.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Replicas *int32 `json:"replicas,omitempty"`
	// MaxActors is how many sandboxes each worker takes, golden builds included. The default is no limit.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10000
	MaxActors int32 `json:"maxActors,omitempty"`
	// Resources are those of each worker pod, which its actors share.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule=`self.all(key, key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'))`,message="a key is not the name of a label"
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
}

// WorkerPoolStatus counts a pool's pods.
type WorkerPoolStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +optional
	Replicas int32 `json:"replicas"`
	// ReadyReplicas counts the workers that take actors.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`
	// Selector is the label selector of the pool's pods, for the scale subresource.
	Selector string `json:"selector,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// WorkerPoolList is a list of WorkerPool.
//
// +kubebuilder:object:root=true
type WorkerPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []WorkerPool `json:"items"`
}

func (f *faults) workerPool(spec *field.Path, pool *WorkerPoolSpec) {
	if n := pool.Replicas; n != nil && (*n < 0 || *n > MaxPoolReplicas) {
		f.add(spec.Child("replicas"), "%d is out of range: write 0 to %d", *n, MaxPoolReplicas)
	}
	if n := pool.MaxActors; n < 0 || n > MaxPoolActors {
		f.add(spec.Child("maxActors"), "%d is out of range: write 1 to %d, or leave it out for no limit", n, MaxPoolActors)
	}
	f.count(spec.Child("nodeSelector"), len(pool.NodeSelector), 0, maxNodeLabels)
	f.list = append(f.list, metavalidation.ValidateLabels(pool.NodeSelector, spec.Child("nodeSelector"))...)
}
