package v1alpha1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// AgentSandbox is one job, run once to its end: a sandbox on one machine, and a pod under the RuntimeClass on a cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=sluice
// +kubebuilder:validation:XValidation:rule=`size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')`,message="metadata.name is not a valid name: use up to 63 lower-case letters, digits and dashes"
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Exit",type=integer,JSONPath=`.status.exitCode`
// +kubebuilder:printcolumn:name="Model-Egress",type=string,JSONPath=`.spec.modelEgress`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type AgentSandbox struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec AgentSandboxSpec `json:"spec"`
	// +optional
	Status AgentSandboxStatus `json:"status,omitzero"`
}

// PolicyRefs implements Grantee.
func (s *AgentSandbox) PolicyRefs() []LocalRef { return s.Spec.EgressPolicyRefs }

// Finished reports whether the job has ended, for good.
func (s *AgentSandbox) Finished() bool {
	return s.Status.Phase == SandboxSucceeded || s.Status.Phase == SandboxFailed
}

// ModelEgress is where a job's model calls go.
// +kubebuilder:validation:Enum=direct;gateway
type ModelEgress string

// The values of ModelEgress.
const (
	// ModelEgressDirect leaves the job to call a provider itself.
	ModelEgressDirect ModelEgress = "direct"
	// ModelEgressGateway adds the hop to a model gateway, and the variables that point SDKs at it.
	ModelEgressGateway ModelEgress = "gateway"
)

// AgentSandboxSpec is a job. Only egressPolicyRefs and ttlSecondsAfterFinished can change.
//
// +kubebuilder:validation:XValidation:rule=`has(self.modelGatewayRef) == (self.modelEgress == 'gateway')`,message="goes with modelEgress: gateway: set both, or neither",fieldPath=".modelGatewayRef"
// +kubebuilder:validation:XValidation:rule=`!has(self.route) || self.modelEgress == 'gateway'`,message="needs modelEgress: gateway",fieldPath=".route"
// +kubebuilder:validation:XValidation:rule=`self.image == oldSelf.image && self.modelEgress == oldSelf.modelEgress && has(self.command) == has(oldSelf.command) && (!has(self.command) || self.command == oldSelf.command) && has(self.args) == has(oldSelf.args) && (!has(self.args) || self.args == oldSelf.args) && has(self.workingDir) == has(oldSelf.workingDir) && (!has(self.workingDir) || self.workingDir == oldSelf.workingDir) && has(self.env) == has(oldSelf.env) && (!has(self.env) || self.env == oldSelf.env) && has(self.resources) == has(oldSelf.resources) && (!has(self.resources) || self.resources == oldSelf.resources) && has(self.imagePullSecrets) == has(oldSelf.imagePullSecrets) && (!has(self.imagePullSecrets) || self.imagePullSecrets == oldSelf.imagePullSecrets) && has(self.serviceAccountName) == has(oldSelf.serviceAccountName) && (!has(self.serviceAccountName) || self.serviceAccountName == oldSelf.serviceAccountName) && has(self.activeDeadlineSeconds) == has(oldSelf.activeDeadlineSeconds) && (!has(self.activeDeadlineSeconds) || self.activeDeadlineSeconds == oldSelf.activeDeadlineSeconds) && has(self.modelGatewayRef) == has(oldSelf.modelGatewayRef) && (!has(self.modelGatewayRef) || self.modelGatewayRef == oldSelf.modelGatewayRef) && has(self.route) == has(oldSelf.route) && (!has(self.route) || self.route == oldSelf.route) && (has(oldSelf.restrictEgress) ? oldSelf.restrictEgress == (has(self.restrictEgress) ? self.restrictEgress : self.modelEgress == 'gateway') : (self.modelEgress == 'gateway' || !has(self.restrictEgress) || !self.restrictEgress))`,message="only egressPolicyRefs and ttlSecondsAfterFinished can change: delete the AgentSandbox first, or use another name"
type AgentSandboxSpec struct {
	// Image is a registry reference, oci:DIR[:TAG], docker-archive:FILE or dir:PATH. A cluster refuses the last three.
	Image Image `json:"image"`
	// Command replaces the image's ENTRYPOINT and drops its CMD.
	Command []Argument `json:"command,omitempty"`
	// Args replaces the image's CMD.
	Args []Argument `json:"args,omitempty"`
	// +kubebuilder:validation:Pattern=`^(/[^\x00]*)?$`
	WorkingDir string   `json:"workingDir,omitempty"`
	Env        []EnvVar `json:"env,omitempty"`
	// +optional
	Resources Resources `json:"resources,omitzero"`
	// ImagePullSecrets name Docker config Secrets.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	ImagePullSecrets []LocalRef `json:"imagePullSecrets,omitempty"`
	// ServiceAccountName is the pod's. One machine ignores it.
	ServiceAccountName ObjectName `json:"serviceAccountName,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	EgressPolicyRefs []LocalRef `json:"egressPolicyRefs,omitempty"`
	// +kubebuilder:default=direct
	ModelEgress     ModelEgress `json:"modelEgress,omitempty"`
	ModelGatewayRef *LocalRef   `json:"modelGatewayRef,omitempty"`
	// Route names a route of ModelGatewayRef. The default is "default".
	Route Label `json:"route,omitempty"`
	// RestrictEgress leaves the job only its policies and its model gateway. When false, it also has https://*: public
	// hosts, by name. The default is true with modelEgress gateway, and false with direct.
	RestrictEgress *bool `json:"restrictEgress,omitempty"`
	// ActiveDeadlineSeconds fails the job this long after status.startTime, whether or not it has begun to run.
	// +kubebuilder:validation:Minimum=1
	ActiveDeadlineSeconds *int32 `json:"activeDeadlineSeconds,omitempty"`
	// TTLSecondsAfterFinished deletes the job, with its logs, this long after its end. The default is never.
	// +kubebuilder:validation:Minimum=0
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// Restricted returns RestrictEgress, or its default.
func (s *AgentSandboxSpec) Restricted() bool {
	return ptr.Deref(s.RestrictEgress, s.ModelEgress == ModelEgressGateway)
}

func (s *AgentSandboxSpec) setDefaults() {
	s.ModelEgress = cmp.Or(s.ModelEgress, ModelEgressDirect)
	// A restriction is written down, since only then does agentSandboxUpdate hold the job to it.
	if s.Restricted() {
		s.RestrictEgress = new(true)
	}
}

// JobContainer is the name of a job's only container.
const JobContainer = "job"

// Container returns the job's only container.
func (s *AgentSandboxSpec) Container() Container {
	return Container{
		Name: JobContainer, Image: s.Image, Command: s.Command, Args: s.Args, WorkingDir: s.WorkingDir, Env: s.Env, Resources: s.Resources,
	}
}

// GatewayRoute returns the route that the job asks for. ok is false unless its model calls go through a gateway.
func (s *AgentSandboxSpec) GatewayRoute() (ref RouteRef, ok bool) {
	if s.ModelEgress != ModelEgressGateway || s.ModelGatewayRef == nil {
		return ref, false
	}
	return RouteRef{Gateway: s.ModelGatewayRef.Name, Route: cmp.Or(s.Route, DefaultRoute)}, true
}

// SandboxPhase is where a job is in its life.
type SandboxPhase string

// The phases of a job. The empty phase means SandboxPending.
const (
	SandboxPending   SandboxPhase = "Pending"
	SandboxRunning   SandboxPhase = "Running"
	SandboxSucceeded SandboxPhase = "Succeeded"
	SandboxFailed    SandboxPhase = "Failed"
)

// AgentSandboxStatus is how far a job has come.
type AgentSandboxStatus struct {
	Phase SandboxPhase `json:"phase,omitempty"`
	// ExitCode is set once the container has exited, unless the code was lost.
	ExitCode *int32 `json:"exitCode,omitempty"`
	// StartTime is when the operator first saw the job.
	StartTime *metav1.MicroTime `json:"startTime,omitempty"`
	// CompletionTime is when it was seen to have succeeded or failed.
	CompletionTime *metav1.MicroTime `json:"completionTime,omitempty"`
	// Launched is stored before the workload can run. A job that has it is never started again.
	Launched bool `json:"launched,omitempty"`
	// PodUID is the one pod that has the job's grants. It has the job's name.
	PodUID types.UID `json:"podUID,omitempty"`
	// +optional
	Grants Grants `json:"grants,omitzero"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// AgentSandboxList is a list of AgentSandbox.
//
// +kubebuilder:object:root=true
type AgentSandboxList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []AgentSandbox `json:"items"`
}
