package workspace

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// endingFile is in a kept workspace's directory from the failure of a sandbox until the next Keep or ForgetEnding.
const endingFile = "ending.json"

// RecordEnding keeps word of how the workspace's sandbox ended, for the next process. It is not synced.
func (w *Workspace) RecordEnding(ending json.RawMessage) error {
	return os.WriteFile(filepath.Join(w.dir, endingFile), ending, 0o600)
}

// Endings returns what RecordEnding was given, by actor. A crash may have cut one short.
func (s *Store) Endings() map[string]json.RawMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	endings := map[string]json.RawMessage{}
	for id, w := range s.kept {
		if text, err := os.ReadFile(filepath.Join(w.dir, endingFile)); err == nil {
			endings[id] = text
		}
	}
	return endings
}

// ForgetEnding succeeds if the actor has none.
func (s *Store) ForgetEnding(id string) error { return removeEnding(s.keptDir(id)) }

func removeEnding(dir string) error {
	if err := os.Remove(filepath.Join(dir, endingFile)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
