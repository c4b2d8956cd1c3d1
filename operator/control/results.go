package control

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// ErrNoDaemon is wrapped by the error of any call that finds nobody at the socket.
var ErrNoDaemon = errors.New("no Sluice daemon is running")

// IsNotFound reports whether err says that an object does not exist.
func IsNotFound(err error) bool { return apierrors.IsNotFound(err) }

// IsAlreadyExists reports whether err says that a name is taken.
func IsAlreadyExists(err error) bool { return apierrors.IsAlreadyExists(err) }

// ApplyOptions changes what Apply does.
type ApplyOptions struct {
	// DryRun validates and reports, and stores nothing.
	DryRun bool
	// Wait returns only once the grants and Secret values are in force on every sandbox. It waits for no golden build.
	Wait bool
}

// What Apply did to an object.
const (
	Created    = "created"
	Configured = "configured"
	Unchanged  = "unchanged"
)

// Applied is the outcome of Apply for one object.
type Applied struct {
	Kind      v1alpha1.Kind `json:"kind"`
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	// Result is Created, Configured or Unchanged.
	Result string `json:"result"`
	// Warnings name the references that lead nowhere, and the sources, jobs and pods whose grants are withheld.
	Warnings []string `json:"warnings,omitempty"`
	// Withheld are those of Warnings that speak of withheld grants. With any, the change is not in force as written.
	Withheld []string `json:"withheld,omitempty"`
}

// Event is a change that Watch saw.
type Event struct {
	Deleted bool
	Object  v1alpha1.Object
}

// ObjectEvent is something that happened to an object.
type ObjectEvent struct {
	// Time is when it last happened.
	Time time.Time `json:"time"`
	// Type is Normal or Warning.
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Count is how many times in a row it happened.
	Count int `json:"count"`
}

// SuspendResult describes a suspend that succeeded.
type SuspendResult struct {
	// ExecProcesses counts the processes started by exec that the suspend ended.
	ExecProcesses int `json:"execProcesses"`
}
