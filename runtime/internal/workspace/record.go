package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/snapshot"
)

// A workspace's directory has these two files, and for each container N a volume, N.ext4, and the index of its last scan.
const (
	recordFile = "workspace.json"
	stateFile  = "state.json"
	// formatVersion covers the whole directory, and a layer's.
	formatVersion = 1
)

// record says what a workspace is made of.
type record struct {
	Version int `json:"version"`
	// Scope is that of its chunks.
	Scope string `json:"scope"`
	// Containers are as they last started. Each has a Workspace, with no Own.
	Containers []snapshot.Container `json:"containers"`
}

// Claim says whose a workspace is.
type Claim struct {
	Position snapshot.Position `json:"position"`
	// Owner and Params go into its backups and snapshots.
	Owner  string   `json:"owner,omitempty"`
	Params []string `json:"params,omitempty"`
	// BackupInterval is zero for no backups.
	BackupInterval time.Duration `json:"backupInterval,omitempty"`
}

// state is the part of a kept workspace that changes with each start and suspend.
type state struct {
	Claim
	// Saved is the snapshot that has the same files, if there is one.
	Saved savedAs `json:"saved,omitzero"`
}

func (s state) unsaved() bool { return s.Saved == savedAs{} }

// savedAs tells a snapshot from a later one of the same name.
type savedAs struct {
	Name    string `json:"name"`
	Created int64  `json:"created"`
}

func savedAsOf(snap *snapshot.Snapshot) savedAs {
	return savedAs{snap.Name, snap.Manifest.Created.UnixNano()}
}

// read describes the workspace in a directory. One that cannot be read has a fault, and counts as unsaved.
func (s *Store) read(dir string) *Workspace {
	w := &Workspace{store: s, dir: dir}
	w.fault = readJSON(filepath.Join(dir, recordFile), &w.record)
	newer := w.record.Version > formatVersion
	switch {
	case newer:
		w.fault = fmt.Errorf("they have format version %d, and this release reads up to %d: upgrade Sluice", w.record.Version, formatVersion)
	case w.fault != nil:
		w.fault = fmt.Errorf("%w: put that file back, or revert the actor", w.fault)
	case len(w.record.Containers) == 0 || slices.ContainsFunc(w.record.Containers, InMemory):
		w.fault = fmt.Errorf("%s lacks its containers: put that file back, or revert the actor", recordFile)
	}
	// A state that is lost, as in a power cut just after a start, leaves the files the newest that there are.
	info, err := os.Stat(filepath.Join(dir, stateFile))
	if err != nil || newer || readJSON(filepath.Join(dir, stateFile), &w.state) != nil {
		w.state, w.unclaimed = state{}, true
	} else {
		w.used = info.ModTime()
	}
	if w.fault != nil {
		w.record, w.state.Saved, w.fault = record{}, savedAs{}, fmt.Errorf("the actor's files in %s cannot be used, and are kept: %w", dir, w.fault)
	}
	return w
}

// InMemory reports whether a container writes to gVisor's own overlay, and so has no workspace.
func InMemory(c snapshot.Container) bool { return c.Workspace == nil }

func readJSON[Content record | state | layerRecord | conflictsRecord](path string, into *Content) error {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", filepath.Base(path), err)
	}
	return nil
}

// writeJSON replaces a file whole. Its directory is not synced.
func writeJSON[Content record | state | layerRecord | conflictsRecord](path string, content Content, sync bool) error {
	draft := path + ".new"
	text, err := json.Marshal(content)
	if err == nil {
		err = os.WriteFile(draft, text, 0o600)
	}
	if err == nil && sync {
		err = syncFile(draft)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return os.Rename(draft, path)
}

func syncFile(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
