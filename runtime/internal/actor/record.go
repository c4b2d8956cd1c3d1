package actor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/snapshot"
)

// Tenancy is what the owner of an actor needs to know it again.
type Tenancy struct {
	ID          string        `json:"id"`
	Epoch       uint64        `json:"epoch,omitempty"`
	IdleTimeout time.Duration `json:"idleTimeout,omitempty"`
	// Owner is any text that says whose the actor is.
	Owner string `json:"owner,omitempty"`
	// Disposable means that the sandbox holds no work, and so is destroyed if it cannot be adopted.
	Disposable bool `json:"disposable,omitempty"`
	// Files is nil if the actor's files end with its sandbox.
	Files *KeptFiles `json:"files,omitempty"`
	// Usage is that of the actor's earlier sandboxes.
	Usage Usage `json:"usage,omitzero"`
}

const (
	recordFile = "actor.json"
	tenantFile = "tenant.json"
	// recordVersion covers the sandbox's whole directory, which the next release's daemon takes over as it is. Version 2
	// adds the containers' added files, version 3 their workspace, and version 4 their init.
	recordVersion = 4
)

// record marks a sandbox as a ready actor's. It is on the sandbox's tmpfs, and holds no policy and no Secret.
type record struct {
	Version    int                  `json:"version"`
	Tenancy    Tenancy              `json:"tenancy"`
	Name       string               `json:"name"`
	Namespace  string               `json:"namespace"`
	UID        string               `json:"uid"`
	Job        bool                 `json:"job,omitempty"`
	Runsc      string               `json:"runsc"`
	Base       string               `json:"base,omitempty"`
	Params     []string             `json:"params,omitempty"`
	Containers []snapshot.Container `json:"containers"`
	Started    meterStart           `json:"started,omitzero"`

	// fault is why the record cannot be used. It then holds only what the tenant file does, which may be nothing.
	fault error
}

// tenant says whose a sandbox is when its record cannot. It is on disk, so that it outlasts the loss of the record's
// mount, and it has no version, so that every release reads it.
type tenant struct {
	ID         string `json:"id"`
	Epoch      uint64 `json:"epoch,omitempty"`
	Disposable bool   `json:"disposable,omitempty"`
	Job        bool   `json:"job,omitempty"`
}

// writeRecord writes the record of an actor that has a tenancy.
func (a *Actor) writeRecord() error {
	if a.opts.Tenancy == nil || a.opts.Rescue {
		return nil
	}
	build, err := a.sandbox.runsc.Build()
	if err != nil {
		return err
	}
	id := a.opts.Identity
	text, err := json.Marshal(record{
		Version: recordVersion, Tenancy: *a.opts.Tenancy, Name: id.Name, Namespace: id.Namespace, UID: id.UID,
		Job: a.opts.Job, Runsc: build.Version, Base: a.base, Params: a.params, Containers: a.sandbox.containerRecords(),
		Started: a.meter.start,
	})
	draft := a.sandbox.dir.runtime(recordFile + ".new")
	if err == nil {
		err = os.WriteFile(draft, text, 0o600)
	}
	if err == nil {
		err = os.Rename(draft, a.sandbox.dir.runtime(recordFile))
	}
	if err != nil {
		return fmt.Errorf("record the actor: %w", err)
	}
	a.sandbox.undo.Push(a.sandbox.dir.removeRecord)
	a.writeTenantFile()
	return nil
}

// writeTenantFile writes the tenant file unless there is one. It follows the record, since alone it means a lost record.
func (a *Actor) writeTenantFile() {
	file, err := os.OpenFile(a.sandbox.dir.tenantPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		t := a.opts.Tenancy
		err = errors.Join(json.NewEncoder(file).Encode(tenant{ID: t.ID, Epoch: t.Epoch, Disposable: t.Disposable, Job: a.opts.Job}), file.Close())
	}
	// A full disk must not keep an actor from starting.
	if err != nil && !errors.Is(err, os.ErrExist) {
		a.host.Logger.Warn("only its record says whose a sandbox is", "sandbox", a.sandbox.dir.id, "error", err)
	}
}

func (d *sandboxDir) tenantPath() string { return filepath.Join(d.path, tenantFile) }

// removeRecord makes the sandbox an orphan to any later process.
func (d *sandboxDir) removeRecord() error {
	for _, path := range []string{d.tenantPath(), d.runtime(recordFile)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// readRecord returns the directory's record, or nil if the sandbox is nobody's or has been discarded. An unusable record
// is returned with its fault field set and not as an error, since it concerns one sandbox alone.
func (d *sandboxDir) readRecord() *record {
	var named tenant
	found := &record{}
	tenantErr, err := readJSON(d.tenantPath(), &named), readJSON(d.runtime(recordFile), found)
	switch {
	case d.discarded(), errors.Is(err, os.ErrNotExist) && errors.Is(tenantErr, os.ErrNotExist):
		return nil
	case errors.Is(err, os.ErrNotExist) && !d.mounted():
		err = fmt.Errorf("its file system is not mounted at %s, as when the last daemon had a mount namespace of its own", d.runtime())
	case found.Version > recordVersion:
		err = fmt.Errorf("its record has format version %d, and this release reads up to %d, so it needs a later release", found.Version, recordVersion)
	case err != nil:
	case !validID(found.Tenancy.ID) || validID(named.ID) && named.ID != found.Tenancy.ID:
		err = fmt.Errorf("%s names another actor", d.runtime(recordFile))
	case len(found.Containers) == 0 || slices.ContainsFunc(found.Containers, lacksProcess) || !hasMemoryLimit(found.Containers[0]):
		err = fmt.Errorf("%s lacks its containers", d.runtime(recordFile))
	default:
		return found
	}
	if !validID(named.ID) {
		named = tenant{ID: d.salvageID(), Epoch: found.Tenancy.Epoch, Job: found.Job}
	}
	return &record{Tenancy: Tenancy{ID: named.ID, Epoch: named.Epoch, Disposable: named.Disposable}, Job: named.Job, fault: err}
}

// salvageID returns the id at the start of a record that may be damaged further on, or "". A sandbox that an earlier
// release started has nothing else that names it.
func (d *sandboxDir) salvageID() string {
	text, _ := os.ReadFile(d.runtime(recordFile)) // The caller has reported the error.
	_, rest, _ := strings.Cut(string(text), `"tenancy":{"id":"`)
	if id, _, whole := strings.Cut(rest, `"`); whole && validID(id) {
		return id
	}
	return ""
}

func readJSON[Content tenant | record](path string, into *Content) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

func validID(id string) bool { return snapshot.ValidateName(id) == nil }

func lacksProcess(c snapshot.Container) bool { return c.Spec.Process == nil || c.Spec.Linux == nil }

func hasMemoryLimit(root snapshot.Container) bool {
	r := root.Spec.Linux.Resources
	return r != nil && r.Memory != nil && r.Memory.Limit != nil
}
