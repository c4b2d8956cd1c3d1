// Package v1alpha1 owns the sluice.dev/v1alpha1 resources: their types, their kinds and the rules that make one valid.
//
// +kubebuilder:object:generate=true
// +groupName=sluice.dev
package v1alpha1

//go:generate ../../../hack/tool.sh controller-gen object paths=.
