package workspace_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var writeFixture = flag.Bool("write-fixture", false, "write testdata/v1.tar.gz, which a release must never change")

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
