package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// foundSandbox is the sandbox of an actor that an earlier process left running.
type foundSandbox struct {
	dir    *sandboxDir
	record *record
}

// leaseTimeout bounds taking hold of an adopted actor's images, which are in the cache unless someone removed them.
const leaseTimeout = 10 * time.Second

// Adopt returns the actors that Open found, with the Audit and Output that options gives each. Their connections and
// lookups are held until their first ApplyPolicy. One that ended meanwhile is Done, and one that cannot be adopted is
// Kept. Where it is not known whose such a sandbox is, the ID of its Tenancy is unknownPrefix and the sandbox's own.
func (h *Host) Adopt(unknownPrefix string, options func(Tenancy) Options) (actors []*Actor) {
	var adoptions sync.WaitGroup
	taken := map[string]bool{}
	for _, found := range newestFirst(h.found) {
		r := found.record
		if r.fault != nil && h.expendable(found) {
			h.destroyOrphan(found.dir)
			continue
		}
		if taken[r.Tenancy.ID] {
			r.Tenancy.ID, r.fault = "", fmt.Errorf("%s has a later sandbox", r.Tenancy.ID)
		}
		r.Tenancy.ID = cmp.Or(r.Tenancy.ID, unknownPrefix+found.dir.id)
		taken[r.Tenancy.ID] = true
		opts := options(r.Tenancy)
		opts.Identity, opts.Tenancy, opts.Policy = Identity{Name: r.Name, Namespace: r.Namespace, UID: r.UID}, &r.Tenancy, nil
		opts.Job = r.Job
		a := h.NewActor(opts)
		actors = append(actors, a)
		adoptions.Go(func() { a.adopt(found) })
	}
	adoptions.Wait()
	actors = append(actors, h.failedEarlier(taken, options)...)
	h.found = nil
	h.Workspaces.Start()
	return actors
}

// newestFirst sorts by when each sandbox's directory was last changed, which is at its start.
func newestFirst(all []foundSandbox) []foundSandbox {
	changed := map[*sandboxDir]time.Time{}
	for _, found := range all {
		if info, err := os.Stat(found.dir.path); err == nil {
			changed[found.dir] = info.ModTime()
		}
	}
	slices.SortStableFunc(all, func(a, b foundSandbox) int { return changed[b.dir].Compare(changed[a.dir]) })
	return all
}

// Tenancy is that of the actor's options.
func (a *Actor) Tenancy() *Tenancy { return a.opts.Tenancy }

// Describe returns who a running actor is, the base of its snapshots, and its containers.
func (a *Actor) Describe() (id Identity, base string, containers []snapshot.Container) {
	// An adopted actor's parameters are only in their files.
	id = a.opts.Identity
	id.Params = map[string]string{}
	for _, key := range a.params {
		if value, err := os.ReadFile(a.sandbox.dir.runtime(sourceGuest, "params", key)); err == nil {
			id.Params[key] = string(value)
		}
	}
	return id, a.base, a.sandbox.containerRecords()
}

// RunscVersions names the builds that the sandboxes which wait for Adopt are running. With an error the list is incomplete.
func (h *Host) RunscVersions() (versions []string, err error) {
	for _, found := range h.found {
		if found.record.fault == nil {
			versions = append(versions, found.record.Runsc)
		} else if !h.expendable(found) {
			err = fmt.Errorf("the record of sandbox %s cannot be read, so its runsc build is not known", found.dir.id)
		}
	}
	return versions, err
}

func (a *Actor) adopt(found foundSandbox) {
	a.operation.Lock()
	a.status.move(phaseAdopting, nil)
	a.params, a.base, a.adoptedRunsc = found.record.Params, found.record.Base, found.record.Runsc
	a.keepBase()
	a.sandbox.ownDir(found.dir)
	a.sandbox.adoptWorkspace(found)
	a.recallConflicts()
	err := found.record.fault
	if err == nil {
		err = a.sandbox.reopen(found)
	}
	gone := errors.Is(err, runsc.ErrGone)
	if err != nil && !gone {
		defer a.operation.Unlock()
		a.failAdoption(found, err)
		return
	}
	crash.At(crash.Reopened)
	defer func() { go a.finishAdoption(found) }()
	a.sandbox.undo.Push(a.egress.close)
	// The record goes first in a teardown, since a later process could not adopt half a sandbox.
	a.sandbox.undo.Push(a.sandbox.dir.removeRecord)
	a.sandbox.streams.startRelays(a.opts, nil)
	if gone {
		a.fail(a.exitFailure())
		return
	}
	// The record of a sandbox that the first release started does not say when that was.
	a.meter.begin(a.sandbox, cmp.Or(found.record.Started, meterStart{Time: time.Now()}))
	a.sandbox.watchWorkloads()
	// A sandbox that an earlier release started has no tenant file.
	a.writeTenantFile()
	a.egress.adopted = true
	a.adoptReadiness()
	a.ingress.open()
}

// failAdoption needs the operation lock.
func (a *Actor) failAdoption(found foundSandbox, cause error) {
	if a.sandbox.gvisor == nil {
		a.sandbox.gvisor = a.host.handleOf(a.sandbox.dir)
	}
	if a.host.expendable(found) {
		_ = a.teardown(nil) // Logged there, and retried.
	} else {
		a.keep(cause)
	}
}

// finishAdoption ends a pause that the last process left, and then releases the operation lock. It runs in the background,
// so that a checkpoint which gVisor is still writing, or a sandbox that hangs, does not delay the other actors.
func (a *Actor) finishAdoption(found foundSandbox) {
	if err := a.endPause(); err != nil {
		a.failAdoption(found, err)
	}
	// This is refused if the adoption has ended the actor.
	a.status.move(phaseRunning, nil)
	a.operation.Unlock()
	a.supervise()
}

// unpause needs the operation lock, and ends a pause that was left behind. Limits calls it again until it has succeeded.
func (a *Actor) unpause() {
	if err := a.endPause(); err != nil {
		_ = a.teardown(hung(err)) // Logged there, and retried.
	}
}

// endPause fails only for a sandbox that hangs.
func (a *Actor) endPause() error {
	if a.status.phase.final() || !a.sandbox.gvisor.MayBePaused() {
		return nil
	}
	err := a.sandbox.gvisor.Recover()
	if errors.Is(err, runsc.ErrHung) {
		return err
	}
	if err != nil && a.sandbox.gvisor.Alive() {
		a.logger().Error("an actor may still be paused, and will be tried again", "error", err)
	}
	return nil
}

// reopen opens what the earlier process made.
func (s *sandbox) reopen(found foundSandbox) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), leaseTimeout)
	defer cancel()
	var running []specs.Spec
	for _, c := range found.record.Containers {
		s.containers, running = append(s.containers, &container{Container: c}), append(running, c.Spec)
		// The lease only keeps the image from being collected. The sandbox has it mounted already.
		if img, err := s.host.Images.Pull(ctx, c.Image, image.PullOptions{Auth: image.Auth{Confined: c.Confined}}); err == nil {
			s.images = append(s.images, img)
		} else {
			s.host.Logger.Warn("an adopted actor's image is missing", "actor", found.record.Name, "error", err)
		}
	}
	if s.artifacts, err = s.host.Snapshots.ArtifactsOf(s.dir.path); err != nil {
		return err
	}
	if err := s.network.open(netns.OpenPair, s.dir, &s.undo); err != nil {
		return err
	}
	s.runsc = s.host.runscFor(found.record.Runsc)
	if err := errors.Join(s.network.listen(&s.undo), s.openStreamsAndHandle(false)); err != nil {
		return err
	}
	if err := s.gvisor.Attach(running); err != nil || !s.hasWorkspace() {
		return err
	}
	return s.workspace.Mount()
}

// adoptWorkspace takes the workspace that a sandbox is using, or may be if its record cannot be read.
func (s *sandbox) adoptWorkspace(found foundSandbox) {
	r := found.record
	if r.fault == nil && workspace.InMemory(r.Containers[0]) {
		return
	}
	if r.fault != nil || r.Tenancy.keepsFiles() {
		// Nobody else has had the chance to take it.
		s.workspace, _ = s.host.Workspaces.Take(context.Background(), r.Tenancy.ID)
	}
	if s.workspace == nil {
		s.workspace = s.host.Workspaces.Adopt(filepath.Join(s.dir.path, workspaceDir))
	}
}

// Detach ends this process's use of an actor. One that is ready and has a Tenancy goes on running, with no egress, for the next
// process to Adopt. Any other is terminated. The caller's process is expected to exit.
func (a *Actor) Detach() error {
	a.endLife(ErrDetached)
	a.operation.Lock()
	defer a.operation.Unlock()
	if a.status.phase != phaseRunning || a.opts.Tenancy == nil {
		return a.teardown(nil)
	}
	a.disconnect()
	// What would remove the sandbox is dropped, so that a later Terminate leaves it alone.
	a.sandbox.takeUndo()
	a.finish(phaseDetached, nil)
	return nil
}
