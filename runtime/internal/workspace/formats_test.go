package workspace_test

import (
	"crypto/rand"
	"errors"
	"flag"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

var writeFixture = flag.Bool("write-fixture", false, "write testdata/v1.tar.gz, which a release must never change")

// stores is a snapshot store and the workspaces beside it.
type stores struct {
	*workspace.Store
	t         *testing.T
	dir       string
	snapshots *snapshot.Store
}

func open(t *testing.T, dir string) *stores {
	snapshots, err := snapshot.Open(filepath.Join(dir, "snapshots"))
	require.NoError(t, err)
	s, err := workspace.Open(filepath.Join(dir, "workspaces"), snapshots, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return &stores{s, t, dir, snapshots}
}

// create makes a workspace with the files of a snapshot, or with none if that is "".
func (s *stores) create(from string, inherited bool) *workspace.Workspace {
	part := workspace.Part{Container: snapshot.Container{Name: "app", DiskBytes: 1 << 20}, Image: s.t.TempDir()}
	var source workspace.Source
	if from != "" {
		snap, release, err := s.snapshots.AcquireFiles(s.t.Context(), from)
		require.NoError(s.t, err)
		defer release()
		source, part.Files = workspace.Source{Holder: snap.Holder(), Snapshot: from, Inherited: inherited}, *snap.Manifest.Containers[0].Workspace
	}
	w, err := s.Create(s.t.Context(), filepath.Join(s.dir, rand.Text()), "default", source, []workspace.Part{part})
	require.NoError(s.t, err, "run `make test` as root")
	return w
}

func (s *stores) keep(w *workspace.Workspace, generation uint64) *workspace.Workspace {
	require.NoError(s.t, w.Keep(workspace.Claim{Position: snapshot.Position{Actor: "a1", Generation: generation}}, w.Containers(), nil))
	return w
}

// run runs a script in a workspace, over an image with the file /shipped/file.
func (s *stores) run(w *workspace.Workspace, script string) string {
	dir := s.t.TempDir()
	disk.Mount(s.t, dir, 1<<20)
	require.NoError(s.t, errors.Join(os.MkdirAll(dir+"/image/shipped", 0o755), os.WriteFile(dir+"/image/shipped/file", nil, 0o644), os.Mkdir(dir+"/root", 0o755)))
	require.NoError(s.t, w.MountRoot(0, dir+"/root", dir, dir+"/image"))
	defer unix.Unmount(dir+"/root", 0) //nolint:errcheck // It also goes with the directory's own mount.
	shell := exec.Command("sh", "-ec", script)
	shell.Dir = dir + "/root"
	output, err := shell.CombinedOutput()
	require.NoError(s.t, err, "%s", output)
	return string(output)
}

func (s *stores) publish(w *workspace.Workspace, name string) *snapshot.Snapshot {
	writer, err := s.snapshots.Begin(name, nil)
	require.NoError(s.t, err)
	snap, err := w.Seal(s.t.Context(), writer, "")
	require.NoError(s.t, errors.Join(err, writer.Publish(s.t.Context())))
	return snap
}

func (s *stores) find(generation uint64) workspace.Found {
	found, err := s.Find(s.t.Context(), workspace.Query{Actor: "a1", Generation: generation})
	require.NoError(s.t, err)
	return found
}

func TestTheFirstFormatOfAWorkspaceAndOfItsTreesOpensWhole(t *testing.T) {
	const fixture, show = "testdata/v1.tar.gz", "stat -c '%N %a %u %h' golden one two link; stat -c %s.%Y sparse; cat golden two; ls moved; test ! -e shipped"
	dir := t.TempDir()
	if *writeFixture {
		s := open(t, t.TempDir())
		golden := s.create("", false)
		s.run(golden, "umask 22; echo golden >golden; mv shipped moved")
		s.publish(golden, "golden")
		golden.Release()
		w := s.keep(s.create("golden", true), 3)
		s.run(w, "umask 22; echo own >one; chown 7 one; chmod 4750 one; ln one two; ln -s /one link; truncate -s 1T sparse; touch -d @5 sparse")
		s.publish(w, "saved")
		s.run(w, "echo unsaved >later")
		w.Release()
		s.Close()
		require.NoError(t, exec.Command("tar", "-czSf", fixture, "-C", s.dir, "snapshots", "workspaces").Run())
	}
	require.NoError(t, exec.Command("tar", "-xzf", fixture, "-C", dir).Run())

	s := open(t, dir)
	const want = "'golden' 644 0 1\n'one' 4750 7 2\n'two' 4750 7 2\n'link' -> '/one' 777 0 1\n1099511627776.5\ngolden\nown\nfile\n"
	found := s.find(3)
	require.True(t, found.Unsaved)
	defer found.Kept.Release()
	assert.Equal(t, want+"unsaved\n", s.run(found.Kept, show+"; cat later"))
	restored := s.create("saved", false)
	defer restored.Release()
	assert.Equal(t, want, s.run(restored, show+"; test ! -e later"))
}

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

func TestAWorkspaceOfALaterReleaseIsRefusedAndKeptWithItsLayers(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, exec.Command("tar", "-xzf", "testdata/v1.tar.gz", "-C", dir).Run())
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "snapshots")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "workspaces", "actors", "a1", "workspace.json"), []byte(`{"version": 2, "containers": 7}`), 0o600))
	s := open(t, dir)
	s.Start()
	found := s.find(9)
	require.True(t, found.Unsaved)
	assert.ErrorContains(t, found.Kept.Mount(), "format version 2")
	found.Kept.Release()
	s.Close()
	layers, err := os.ReadDir(filepath.Join(dir, "workspaces", "layers"))
	require.NoError(t, err)
	assert.Len(t, layers, 1)
}
