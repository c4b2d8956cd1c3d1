package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// SandboxTemplate describes a workload. Its actors are clones of one golden snapshot.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=sluice
// +kubebuilder:validation:XValidation:rule=`size(self.metadata.name) <= 200`,message="metadata.name is too long: use up to 200 characters"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Revision",type=string,JSONPath=`.status.readyRevision`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type SandboxTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SandboxTemplateSpec `json:"spec"`
	// +optional
	Status SourceStatus `json:"status,omitzero"`
}

// PolicyRefs implements Source.
func (t *SandboxTemplate) PolicyRefs() []LocalRef { return t.Spec.EgressPolicyRefs }

// SourceStatus implements Source.
func (t *SandboxTemplate) SourceStatus() *SourceStatus { return &t.Status }

// SandboxTemplateSpec is a workload and how to run it.
type SandboxTemplateSpec struct {
	Workload `json:",inline"`
	// ImagePullSecrets name Docker config Secrets.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	ImagePullSecrets []LocalRef `json:"imagePullSecrets,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	EgressPolicyRefs []LocalRef `json:"egressPolicyRefs,omitempty"`
	// Spares is how many frozen clones each worker keeps ready. The default is 1.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Spares *int32 `json:"spares,omitempty"`
	// IdleTimeout suspends an actor that has had no request, attached exec, busy process from exec or egress for this long. The default is never.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule=`duration(self) >= duration('0s')`,message="write a duration such as 5m, or leave it out for never"
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`
	// RestartPolicy says whether an actor that fails starts again by itself, on its files. The default is Never.
	RestartPolicy RestartPolicy `json:"restartPolicy,omitempty"`
	// BackupInterval is how often a running actor's changed files are uploaded, if there is a snapshot store. The default is 5m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule=`duration(self) >= duration('1s')`,message="write a duration of 1s or more, such as 5m"
	BackupInterval *metav1.Duration `json:"backupInterval,omitempty"`
	// WorkerPoolRef places the actors on a pool of a cluster.
	WorkerPoolRef *LocalRef `json:"workerPoolRef,omitempty"`
}

// RestartPolicy says what follows the failure of an actor.
// +kubebuilder:validation:Enum=Always;Never
type RestartPolicy string

// The restart policies.
const (
	RestartAlways RestartPolicy = "Always"
	RestartNever  RestartPolicy = "Never"
)

// Bounds of SandboxTemplateSpec.BackupInterval.
const (
	DefaultBackupInterval = 5 * time.Minute
	MinBackupInterval     = time.Second
)

// Workload is the part of a template that a revision fixes.
type Workload struct {
	// Containers share one sandbox and localhost. Any one's exit ends the actor.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=10
	// +listType=map
	// +listMapKey=name
	Containers []Container `json:"containers"`
	// Artifacts are fetched before the containers start, and mounted read-only in each.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule=`self.all(a, self.exists_one(b, (b.mountPath + '/').startsWith(a.mountPath + '/')))`,message="two mounts overlap: choose directories of which neither holds the other"
	Artifacts []Artifact `json:"artifacts,omitempty"`
	// Port is where the router sends requests. The default is the first readyz port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
	// Ports are open through the router like Port, each under a host name of its own. Any other needs a signed link.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=set
	Ports []int32 `json:"ports,omitempty"`
}

// IngressPort returns the port that the router uses, or 0 if there is none.
func (w *Workload) IngressPort() int32 {
	if w.Port != 0 {
		return w.Port
	}
	for _, container := range w.Containers {
		switch probe := container.Readyz; {
		case probe == nil:
		case probe.HTTPGet != nil:
			return probe.HTTPGet.Port
		case probe.TCPSocket != nil:
			return probe.TCPSocket.Port
		}
	}
	return 0
}

// Container is one process tree and its root file system.
type Container struct {
	Name Label `json:"name"`
	// Image is a registry reference, oci:DIR[:TAG], docker-archive:FILE or dir:PATH. A cluster refuses the last three.
	Image Image `json:"image"`
	// Command replaces the image's ENTRYPOINT and drops its CMD.
	Command []Argument `json:"command,omitempty"`
	// Args replaces the image's CMD.
	Args []Argument `json:"args,omitempty"`
	// +kubebuilder:validation:Pattern=`^(/[^\x00]*)?$`
	WorkingDir string   `json:"workingDir,omitempty"`
	Env        []EnvVar `json:"env,omitempty"`
	// User is a name or a UID, and perhaps :GROUP. The default is the image's USER.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=129
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 0 && self <= 2147483647 : self.matches(r'^[\w.@$][\w.@$-]*(:[\w.@$][\w.@$-]*)?$')`,message="is not a user: write a name or a UID, and perhaps :GROUP"
	User *intstr.IntOrString `json:"user,omitempty"`
	// AllowPrivilegeEscalation lets set-user-ID programs, such as sudo, gain their rights inside the sandbox.
	AllowPrivilegeEscalation bool `json:"allowPrivilegeEscalation,omitempty"`
	// +optional
	Resources Resources `json:"resources,omitzero"`
	// Readyz must pass before the actor is ready. Without it the container is ready once started.
	Readyz *Probe `json:"readyz,omitempty"`
	// AfterRestore is called once after each restore, before Readyz.
	AfterRestore *Probe `json:"afterRestore,omitempty"`
}

// EnvVar is an environment variable.
type EnvVar struct {
	// +kubebuilder:validation:Pattern=`^[ -<>-~]+$`
	Name  string   `json:"name"`
	Value Argument `json:"value,omitempty"`
}

// Resources limits a container. It takes the amounts directly, or under limits and requests as a pod does.
type Resources struct {
	ResourceAmounts `json:",inline"`
	// +optional
	Limits ResourceAmounts `json:"limits,omitzero"`
	// +optional
	Requests ResourceAmounts `json:"requests,omitzero"`
}

// ResourceAmounts holds one amount of each resource. An absent one is the worker's default.
type ResourceAmounts struct {
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 1 && self <= 4096 : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) && !quantity(self).isLessThan(quantity('10m')) && !quantity(self).isGreaterThan(quantity('4096'))`,message="is not between 10m and 4096: write an amount such as 500m or 2"
	CPU *resource.Quantity `json:"cpu,omitempty"`
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 1048576 && self <= 1125899906842624 : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi')) && !quantity(self).isGreaterThan(quantity('1Pi'))`,message="is not between 1Mi and 1Pi: write an amount such as 512Mi"
	Memory *resource.Quantity `json:"memory,omitempty"`
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 1048576 && self <= 1125899906842624 : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi')) && !quantity(self).isGreaterThan(quantity('1Pi'))`,message="is not between 1Mi and 1Pi: write an amount such as 2Gi"
	EphemeralStorage *resource.Quantity `json:"ephemeral-storage,omitempty"`
}

// Effective returns, for each resource, the limit, or else the direct amount, or else the request.
func (r Resources) Effective() ResourceAmounts {
	return ResourceAmounts{
		CPU:              cmp.Or(r.Limits.CPU, r.CPU, r.Requests.CPU),
		Memory:           cmp.Or(r.Limits.Memory, r.Memory, r.Requests.Memory),
		EphemeralStorage: cmp.Or(r.Limits.EphemeralStorage, r.EphemeralStorage, r.Requests.EphemeralStorage),
	}
}

// Probe has exactly one action.
//
// +kubebuilder:validation:XValidation:rule=`[has(self.httpGet), has(self.tcpSocket), has(self.exec)].exists_one(given, given)`,message="needs exactly one of httpGet, tcpSocket, exec"
type Probe struct {
	HTTPGet   *HTTPGetAction   `json:"httpGet,omitempty"`
	TCPSocket *TCPSocketAction `json:"tcpSocket,omitempty"`
	Exec      *ExecAction      `json:"exec,omitempty"`
	// TimeoutSeconds is how long the container has to pass. The default is 30.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=86400
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// HTTPGetAction passes on a successful answer.
type HTTPGetAction struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// +kubebuilder:validation:Pattern=`^(/([^%?\x00-\x1f\x7f]|%[0-9a-fA-F]{2})*(\?[^\x00-\x1f\x7f]*)?)?$`
	Path string `json:"path,omitempty"`
}

// TCPSocketAction passes once the port accepts a connection.
type TCPSocketAction struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
}

// ExecAction passes when the command exits 0.
type ExecAction struct {
	// +kubebuilder:validation:MinItems=1
	Command []Argument `json:"command"`
}

// Artifact is fixed content from exactly one of git, an OCI registry and S3.
//
// +kubebuilder:validation:XValidation:rule=`[has(self.git), has(self.oci), has(self.s3)].exists_one(given, given)`,message="needs exactly one of git, oci, s3"
type Artifact struct {
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule=`self.matches(r'^(/[^/\x00]+)+$') && !self.matches(r'/\.\.?(/|$)')`,message="is not a clean, absolute path: write one such as /skills/a"
	// +kubebuilder:validation:XValidation:rule=`!self.matches('^/(run$|(run/sluice|proc|sys|dev)(/|$))')`,message="overlaps /run/sluice, /proc, /sys or /dev: choose another directory"
	MountPath string `json:"mountPath"`
	// Path is the directory inside the artifact to mount. The default is all of it.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule=`!self.matches(r'^/|(^|/)\.\.(/|$)|\x00')`,message="is not a directory inside the artifact: write a relative path without .."
	Path string       `json:"path,omitempty"`
	Git  *GitArtifact `json:"git,omitempty"`
	OCI  *OCIArtifact `json:"oci,omitempty"`
	S3   *S3Artifact  `json:"s3,omitempty"`
	// SecretRef names a basic-auth, Docker config or AWS key Secret, which only the fetcher uses.
	SecretRef *LocalRef `json:"secretRef,omitempty"`
}

// GitArtifact is the tree of one commit.
type GitArtifact struct {
	URL URL `json:"url"`
	// Commit is a full commit id.
	// +kubebuilder:validation:Pattern=`^([0-9a-fA-F]{40}|[0-9a-fA-F]{64})$`
	Commit string `json:"commit"`
}

// OCIArtifact is the content of an image or artifact in a registry.
type OCIArtifact struct {
	// Reference ends in a digest.
	// +kubebuilder:validation:XValidation:rule=`self.contains('@sha256:')`,message="is not pinned in a registry: write REGISTRY/NAME@sha256:DIGEST"
	Reference Image `json:"reference"`
}

// S3Artifact is an archive in an S3-compatible store.
type S3Artifact struct {
	Endpoint URL    `json:"endpoint"`
	Region   string `json:"region,omitempty"`
	// +kubebuilder:validation:Pattern=`^[^/]+$`
	Bucket string `json:"bucket"`
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
	// SHA256 is the object's checksum, in hexadecimal.
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`
}

// SandboxTemplateList is a list of SandboxTemplate.
//
// +kubebuilder:object:root=true
type SandboxTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SandboxTemplate `json:"items"`
}
