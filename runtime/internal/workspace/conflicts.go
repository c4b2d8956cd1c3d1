package workspace

import (
	"path/filepath"
)

// conflictsFile is in the directory of a workspace that was made for a new image.
const conflictsFile = "conflicts.json"

// Conflicts are the paths that both an actor and a new image have changed.
type Conflicts struct {
	// First are some of them, of Count.
	First []string `json:"first"`
	Count int      `json:"count"`
}

type conflictsRecord struct {
	Conflicts
	Generation uint64 `json:"generation"`
}

// RecordConflicts keeps them for whoever goes on with a start that is cut short. They cannot be worked out again once the
// workspace has replaced the old one. It is not synced.
func (w *Workspace) RecordConflicts(generation uint64, c Conflicts) error {
	return writeJSON(filepath.Join(w.dir, conflictsFile), conflictsRecord{c, generation}, false)
}

// RecordedConflicts returns those of a generation, if there were any.
func (w *Workspace) RecordedConflicts(generation uint64) Conflicts {
	var recorded conflictsRecord
	if readJSON(filepath.Join(w.dir, conflictsFile), &recorded) != nil || recorded.Generation != generation {
		return Conflicts{}
	}
	return recorded.Conflicts
}
