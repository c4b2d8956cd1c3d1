package workspace_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

func TestAWorkspaceCountsUntilItsGenerationIsSuperseded(t *testing.T) {
	s := open(t, t.TempDir())
	s.keep(s.create("", false), 5).Stopped()
	for asked, want := range map[uint64]workspace.Found{2: {Unsaved: true, Generation: 5}, 5: {Unsaved: true, Generation: 5}, 6: {Generation: 6}} {
		found := s.find(asked)
		found.Kept.Release()
		found.Kept = nil
		assert.Equal(t, want, found, "generation %d", asked)
	}
}

func TestOnlyASavedWorkspaceIsEvicted(t *testing.T) {
	s := open(t, t.TempDir())
	unsaved, saved := s.keep(s.create("", false), 0), s.create("", false)
	require.NoError(t, saved.Keep(workspace.Claim{Position: snapshot.Position{Actor: "a2"}}, saved.Containers(), nil))
	saved.MarkSaved(s.publish(saved, "state"))
	unsaved.Stopped()
	saved.Stopped()
	s.Cache(0)
	s.Start()
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(s.dir, "workspaces", "actors", "a2"))
		return err != nil
	}, time.Minute, 10*time.Millisecond)
	s.Close()
	assert.DirExists(t, filepath.Join(s.dir, "workspaces", "actors", "a1"))
}

func TestAShareOfTheDiskCanBeLeftFree(t *testing.T) {
	dir := t.TempDir()
	host := disk.Mount(t, dir, 256<<20)
	s := open(t, dir)
	s.LeaveFree(50)
	running, saved := s.keep(s.create("", false), 0), s.create("", false)
	defer running.Release()
	require.NoError(t, saved.Keep(workspace.Claim{Position: snapshot.Position{Actor: "a2"}}, saved.Containers(), nil))
	saved.MarkSaved(s.publish(saved, "state"))
	saved.Stopped()
	host.Fill(120 << 20)
	s.Start()
	assert.Contains(t, s.run(running, "head -c 500000 /dev/zero 2>&1 >file || true"), "No space left")
	assert.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "workspaces", "actors", "a2"))
		return err != nil
	}, time.Minute, 10*time.Millisecond)
}

func TestRemovingManySharedFilesTakesNoInodesFromTheNextLayer(t *testing.T) {
	s := open(t, t.TempDir())
	from := ""
	for name, script := range slices.All([]string{"mkdir many; cd many; seq 2000 | xargs touch", "rm many/*"}) {
		w := s.create(from, true)
		s.run(w, script)
		from = s.publish(w, "step-"+strconv.Itoa(name)).Name
		w.Release()
	}
	fork := s.create(from, true)
	defer fork.Release()
	assert.Empty(t, s.run(fork, "ls many"))
}

func TestANewWorkspaceMountsAfterAPowerCut(t *testing.T) {
	s, cut := open(t, t.TempDir()), t.TempDir()
	w := s.keep(s.create("", false), 0)
	defer w.Release()
	require.NoError(t, errors.Join(w.Recorded(), exec.Command("cp", "-a", filepath.Join(s.dir, "workspaces"), cut).Run()))
	s = open(t, cut)
	found := s.find(0)
	defer found.Kept.Release()
	assert.Equal(t, "shipped\n", s.run(found.Kept, "ls"))
}

func TestAWorkspaceThatLostAWriteIsNotTakenForItsSnapshot(t *testing.T) {
	dir := t.TempDir()
	host := disk.Mount(t, dir, 64<<20)
	s := open(t, dir)
	w := s.keep(s.create("", false), 0)
	snap := s.publish(w, "state")
	s.runThen(w, "head -c 900000 /dev/urandom >unsynced", func() { host.Fill(0) })
	host.Free()
	_, _, _ = w.Save(t.Context(), t.TempDir()) // It is the first to see the failure.
	w.MarkSaved(snap)
	w.Stopped()
	found := s.find(1)
	defer found.Kept.Release()
	assert.False(t, found.Kept.Holds(snap))
}

func TestANewImageShowsThroughDirectoriesThatEachLayerMade(t *testing.T) {
	s, old := open(t, t.TempDir()), t.TempDir()
	s.image = old
	golden := s.create("", false)
	s.run(golden, "mkdir app")
	s.publish(golden, "golden")
	golden.Release()
	w := s.create("golden", true)
	s.run(w, "mkdir app/cache; touch app/cache/own")
	s.publish(w, "state")
	w.Release()
	snap, release, err := s.snapshots.AcquireFiles(t.Context(), "state")
	require.NoError(t, err)
	defer release()

	s.image = t.TempDir()
	require.NoError(t, os.MkdirAll(s.image+"/app/cache/shipped", 0o755))
	c := snap.Manifest.Containers[0]
	upgraded, err := s.Create(t.Context(), filepath.Join(s.dir, "next"), "default", workspace.Source{Holder: snap.Holder()},
		[]workspace.Part{{Container: c, Image: s.image, OldImage: old, Files: *c.Workspace}})
	require.NoError(t, err)
	defer upgraded.Release()
	assert.Equal(t, "own\nshipped\n", s.run(upgraded, "ls app/cache"))
}

func TestForksThatChangeNothingKeepTheirHardLinks(t *testing.T) {
	s := open(t, t.TempDir())
	from := ""
	for generation := range 5 {
		w := s.create(from, true)
		if generation == 0 {
			s.run(w, "echo own >plain; echo linked >one; ln one two")
		}
		assert.Equal(t, "own\nlinked\n2\n", s.run(w, "cat plain two; stat -c %h one"))
		from = s.publish(w, "step-"+strconv.Itoa(generation)).Name
		w.Release()
	}
}
