package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Agent is a template plus a model and MCP servers. It has its own revisions and grants.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Revision",type=string,JSONPath=`.status.readyRevision`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Agent struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec AgentSpec `json:"spec"`
	// +optional
	Status SourceStatus `json:"status,omitzero"`
}

// PolicyRefs implements Source.
func (a *Agent) PolicyRefs() []LocalRef { return a.Spec.EgressPolicyRefs }

// SourceStatus implements Source.
func (a *Agent) SourceStatus() *SourceStatus { return &a.Status }

// AgentSpec adds integrations to a template.
type AgentSpec struct {
	// TemplateRef gives the workload and its artifacts, but not the template's grants.
	TemplateRef  LocalRef `json:"templateRef"`
	Integrations `json:",inline"`
	// Artifacts are mounted beside the template's.
	// +kubebuilder:validation:MaxItems=64
	Artifacts []Artifact `json:"artifacts,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	EgressPolicyRefs []LocalRef `json:"egressPolicyRefs,omitempty"`
}

// Integrations are the endpoints that become a revision's pinned access.
type Integrations struct {
	Model *Model `json:"model,omitempty"`
	// +kubebuilder:validation:MaxItems=64
	MCPServers []MCPServer `json:"mcpServers,omitempty"`
}

// The APIs that a model endpoint may speak.
const (
	ProviderOpenAI    = "openai"
	ProviderAnthropic = "anthropic"
)

// Model has exactly one of BaseURL and GatewayRef.
type Model struct {
	BaseURL string `json:"baseURL,omitempty"`
	// Provider limits the SDK variables that the workload gets to one API's. By default it gets those of both.
	// +kubebuilder:validation:Enum=openai;anthropic
	Provider string `json:"provider,omitempty"`
	// Authentication is injected under BaseURL's path only.
	Authentication *Authentication `json:"authentication,omitempty"`
	GatewayRef     *LocalRef       `json:"gatewayRef,omitempty"`
	// Route names a route of GatewayRef.
	Route string `json:"route,omitempty"`
}

// MCPServer is a remote MCP server.
type MCPServer struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// HeadersFrom are injected under URL's path only.
	HeadersFrom []HeaderFrom `json:"headersFrom,omitempty"`
	// TokenPassthrough guarantees that the caller's own token goes through untouched. It excludes HeadersFrom.
	TokenPassthrough bool `json:"tokenPassthrough,omitempty"`
}

// HeaderFrom sets a request header from a Secret.
type HeaderFrom struct {
	Name string `json:"name"`
	// Prefix is literal text before the value, such as "Bearer ".
	Prefix       string       `json:"prefix,omitempty"`
	SecretKeyRef SecretKeyRef `json:"secretKeyRef"`
}

// AgentList is a list of Agent.
//
// +kubebuilder:object:root=true
type AgentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Agent `json:"items"`
}
