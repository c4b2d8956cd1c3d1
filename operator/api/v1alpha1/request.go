package v1alpha1

import "k8s.io/apimachinery/pkg/types"

// Action is what a request asks for.
// +kubebuilder:validation:Enum=Restart;Upgrade;Revert
type Action string

// The actions.
const (
	// ActionRestart boots the actor on its files.
	ActionRestart Action = "Restart"
	// ActionUpgrade boots its source's ready revision on its files.
	ActionUpgrade Action = "Upgrade"
	// ActionRevert returns it to a checkpoint, or to its last snapshot.
	ActionRevert Action = "Revert"
)

// ActorRequest is carried out once, and leaves the actor running whatever spec.state says.
//
// +kubebuilder:validation:XValidation:rule=`!has(self.checkpoint) || self.action == 'Revert'`,message="only a Revert takes one: remove it",fieldPath=".checkpoint"
type ActorRequest struct {
	Action Action `json:"action"`
	// Checkpoint is what a Revert returns to. The default is the actor's last snapshot.
	Checkpoint ObjectName `json:"checkpoint,omitempty"`
	// Serial must be above status.lastRequest.serial, so that a manifest which is applied again repeats nothing.
	// +kubebuilder:validation:Minimum=1
	Serial int64 `json:"serial"`
	// ActorUID must be the actor's metadata.uid, so that a copy of its manifest asks nothing of another actor.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	ActorUID types.UID `json:"actorUID"`
}

// RequestPhase is how far a request has come.
type RequestPhase string

// The phases of a request.
const (
	// RequestStopping ends the actor's sandbox, and saves what the request needs saved.
	RequestStopping RequestPhase = "Stopping"
	RequestStarting RequestPhase = "Starting"
	// RequestUndoing starts the actor as it was, after the request has failed.
	RequestUndoing   RequestPhase = "Undoing"
	RequestSucceeded RequestPhase = "Succeeded"
	RequestFailed    RequestPhase = "Failed"
)

// RequestStatus is the progress of a request, and then its outcome.
type RequestStatus struct {
	Serial     int64        `json:"serial"`
	Action     Action       `json:"action"`
	Checkpoint string       `json:"checkpoint,omitempty"`
	Phase      RequestPhase `json:"phase"`
	// Reason is set if the request has failed. Message says why, or how one that succeeded differs from the usual.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Conflicts are the first of the paths that both the actor and a new image have changed. The actor's are kept.
	// +listType=atomic
	Conflicts     []string `json:"conflicts,omitempty"`
	ConflictCount int64    `json:"conflictCount,omitempty"`
	// Target is where the request is taking the actor. An upgrade's has only a revision.
	// +optional
	Target SavedState `json:"target,omitzero"`
	// Before is where the actor goes back to if it cannot start there.
	// +optional
	Before PriorState `json:"before,omitzero"`
}

// PriorState is an actor as a request found it. It has a revision once all of the actor's files are in its snapshot.
type PriorState struct {
	SavedState `json:",inline"`
	Phase      ActorPhase `json:"phase,omitempty"`
	// Reason and Message are those of a failed actor's Ready condition, or of a suspended one's Suspended condition.
	Reason   string `json:"reason,omitempty"`
	Message  string `json:"message,omitempty"`
	ExitCode *int32 `json:"exitCode,omitempty"`
}

// In reports whether there is a request, and it is in this phase.
func (r *RequestStatus) In(phase RequestPhase) bool { return r != nil && r.Phase == phase }

// UnderWay reports whether there is a request, and it has no outcome yet.
func (r *RequestStatus) UnderWay() bool {
	return r.In(RequestStopping) || r.In(RequestStarting) || r.In(RequestUndoing)
}

// NewRequest returns the request in the actor's spec if that is for this actor and has not been taken up, or else nil.
func (a *Actor) NewRequest() *ActorRequest {
	request, last := a.Spec.Request, a.Status.LastRequest
	if request == nil || request.ActorUID != a.UID || last != nil && request.Serial <= last.Serial {
		return nil
	}
	return request
}
