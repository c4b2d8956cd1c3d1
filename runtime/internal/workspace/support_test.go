package workspace_test

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

// stores is a snapshot store and the workspaces beside it.
type stores struct {
	*workspace.Store
	t         *testing.T
	dir       string
	snapshots *snapshot.Store
	// image is the directory that scripts run over. At first it has the file /shipped/file.
	image string
}

func open(t *testing.T, dir string) *stores {
	snapshots, err := snapshot.Open(filepath.Join(dir, "snapshots"))
	require.NoError(t, err)
	s, err := workspace.Open(filepath.Join(dir, "workspaces"), snapshots, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(s.Close)
	image := t.TempDir()
	require.NoError(t, errors.Join(os.Mkdir(image+"/shipped", 0o755), os.WriteFile(image+"/shipped/file", nil, 0o644)))
	return &stores{s, t, dir, snapshots, image}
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

// run runs a script in a workspace.
func (s *stores) run(w *workspace.Workspace, script string) string {
	return s.runThen(w, script, func() {})
}

// runThen calls then before the unmount, which writes what the script has not synced.
func (s *stores) runThen(w *workspace.Workspace, script string, then func()) string {
	dir := s.t.TempDir()
	disk.Mount(s.t, dir, 1<<20)
	require.NoError(s.t, errors.Join(os.Mkdir(dir+"/root", 0o755), w.MountRoot(0, dir+"/root", dir, s.image)))
	defer unix.Unmount(dir+"/root", unix.MNT_DETACH) //nolint:errcheck // It also goes with the directory's own mount.
	shell := exec.Command("sh", "-ec", script)
	shell.Dir = dir + "/root"
	output, err := shell.CombinedOutput()
	require.NoError(s.t, err, "%s", output)
	then()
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
