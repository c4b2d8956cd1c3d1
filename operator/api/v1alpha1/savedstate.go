package v1alpha1

import "slices"

// SavedState is what an actor can start from.
type SavedState struct {
	Revision string `json:"revision,omitempty"`
	// Snapshot is empty for the revision's golden snapshot.
	Snapshot string `json:"snapshot,omitempty"`
	// +optional
	SnapshotInfo SnapshotInfo `json:"snapshotInfo,omitzero"`
	// TrustedRoot is the ID of the gateway root that the snapshot's processes were given, if that is known.
	TrustedRoot string `json:"trustedRoot,omitempty"`
}

// SnapshotInfo is set for a snapshot that is never restored. An actor boots on its files instead.
type SnapshotInfo struct {
	// Revision is set if the snapshot was taken on another revision than the one that is to run on it.
	Revision string `json:"revision,omitempty"`
	// FilesOnly means that it has no memory.
	FilesOnly bool `json:"filesOnly,omitempty"`
}

// SavedState returns the actor's revision and last snapshot.
func (s *ActorStatus) SavedState() SavedState {
	return SavedState{Revision: s.Revision, Snapshot: s.Snapshot, SnapshotInfo: s.SnapshotInfo, TrustedRoot: s.TrustedRoot}
}

// SetSavedState replaces the actor's revision and last snapshot.
func (s *ActorStatus) SetSavedState(state SavedState) {
	s.Revision, s.Snapshot, s.SnapshotInfo, s.TrustedRoot = state.Revision, state.Snapshot, state.SnapshotInfo, state.TrustedRoot
}

// Held is what an object keeps from being deleted. A name may be listed twice.
// +kubebuilder:object:generate=false
type Held struct {
	Revisions, Snapshots []string
}

func held(states ...SavedState) (h Held) {
	for _, state := range states {
		h.Revisions, h.Snapshots = append(h.Revisions, state.Revision, state.SnapshotInfo.Revision), append(h.Snapshots, state.Snapshot)
	}
	empty := func(name string) bool { return name == "" }
	return Held{Revisions: slices.DeleteFunc(h.Revisions, empty), Snapshots: slices.DeleteFunc(h.Snapshots, empty)}
}

// Held returns what the actor has, is about to have, or may have to go back to.
func (s *ActorStatus) Held() Held {
	states := []SavedState{s.SavedState()}
	if s.PendingSnapshot != nil {
		states = append(states, SavedState{Snapshot: s.PendingSnapshot.Name})
	}
	if request := s.LastRequest; request != nil {
		states = append(states, request.Target, request.Before.SavedState)
	}
	return held(states...)
}

// HeldBy returns what an actor or a checkpoint holds. Any other object, and nil, holds nothing.
func HeldBy(obj Object) Held {
	switch obj := obj.(type) {
	case *Actor:
		return obj.Status.Held()
	case *Checkpoint:
		return held(obj.Status.SavedState)
	}
	return Held{}
}
