// Package condition owns how conditions are written and read, and how a start's outcome becomes conditions.
package condition

import (
	"cmp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// maxMessage is below the Kubernetes limit on a condition's message.
const maxMessage = 16 << 10

// Text returns a message as a status holds it: safe for a terminal, and of bounded length.
func Text(message string) string {
	if message = printable.Text(message); len(message) > maxMessage {
		return strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	return message
}

// Set writes one condition. The transition time changes only with the status.
func Set(conditions *[]metav1.Condition, generation int64, conditionType string, is bool, reason, message string) {
	value := metav1.ConditionFalse
	if is {
		value = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionType, Status: value, Reason: reason, Message: Text(message),
		ObservedGeneration: generation, LastTransitionTime: metav1.Now().Rfc3339Copy(),
	})
}

// Get returns one condition, or the zero value.
func Get(conditions []metav1.Condition, conditionType string) metav1.Condition {
	if found := meta.FindStatusCondition(conditions, conditionType); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// Readiness is what the Ready and StartupFetchFailed conditions say together.
type Readiness struct {
	Reason, Message string
	// FetchReason and FetchMessage are set when Reason is StartupFetchFailed.
	FetchReason, FetchMessage string
}

// Preparing is the readiness of a healthy start.
func Preparing(message string) Readiness {
	return Readiness{Reason: v1alpha1.ReasonPreparing, Message: message}
}

// FetchFailed is the readiness of a start that lacks a fetch.
func FetchFailed(reason, message string) Readiness {
	return Readiness{Reason: v1alpha1.ReasonStartupFetchFailed, Message: message, FetchReason: reason, FetchMessage: message}
}

// OfStatus returns the readiness of an actor that is starting or has failed.
func OfStatus(actor *workerv1.ActorStatus) Readiness {
	fetch := actor.GetFetchFailure()
	if actor.GetPhase() == workerv1.ActorStatus_STARTING {
		if fetch != nil {
			return FetchFailed(fetch.GetReason(), fetch.GetMessage())
		}
		return Preparing(cmp.Or(actor.GetMessage(), "starting"))
	}
	if fetch != nil {
		// The actor's own message adds the exit code and the last output to what is known of the fetch.
		message := actor.GetMessage()
		if !strings.Contains(message, fetch.GetMessage()) {
			message = strings.TrimSpace(fetch.GetMessage() + "\n" + message)
		}
		return FetchFailed(fetch.GetReason(), message)
	}
	return Readiness{Reason: cmp.Or(actor.GetReason(), v1alpha1.ReasonSandboxFailed), Message: actor.GetMessage()}
}

// OfError returns the readiness after a call to the worker failed. reason serves unless the failure has its own, the
// worker was out of reach or full, or the snapshot store was unavailable.
func OfError(reason string, err error) Readiness {
	if err == nil {
		return Readiness{Reason: reason}
	}
	failed := failure.From(err)
	switch failed.Code {
	case codes.Unavailable:
		reason = v1alpha1.ReasonWorkerUnavailable
	case codes.ResourceExhausted:
		reason = v1alpha1.ReasonNoCapacity
	}
	for _, detail := range status.Convert(err).Details() {
		if _, ok := detail.(*workerv1.SnapshotStoreUnavailable); ok {
			reason = v1alpha1.ReasonSnapshotStoreUnavailable
		}
	}
	return Readiness{Reason: cmp.Or(failed.Reason, reason), Message: failed.Text()}
}

// Of reads back what Write wrote.
func Of(conditions []metav1.Condition) Readiness {
	ready := Get(conditions, v1alpha1.ConditionReady)
	readiness := Readiness{Reason: ready.Reason, Message: ready.Message}
	if fetch := Get(conditions, v1alpha1.ConditionStartupFetchFailed); fetch.Status == metav1.ConditionTrue {
		readiness.FetchReason, readiness.FetchMessage = fetch.Reason, fetch.Message
	}
	return readiness
}

// Write sets both conditions.
func (r Readiness) Write(conditions *[]metav1.Condition, generation int64) {
	Set(conditions, generation, v1alpha1.ConditionReady, r.Reason == v1alpha1.ReasonReady, r.Reason, r.Message)
	Set(conditions, generation, v1alpha1.ConditionStartupFetchFailed, r.FetchReason != "",
		cmp.Or(r.FetchReason, v1alpha1.ReasonNoFailedFetch), r.FetchMessage)
}
