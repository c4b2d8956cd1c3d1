package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

// lengthen makes the state directory's path this many bytes long, with characters that are special in a URL.
func lengthen(r *rig.Rig, bytes int) {
	r.StateDir += "#%?/"
	for bytes-len(r.StateDir) > 200 {
		r.StateDir += strings.Repeat("d", 150) + "/"
	}
	r.StateDir += strings.Repeat("d", max(1, bytes-len(r.StateDir)))
}

// shellImage has the workload and a few of BusyBox's commands, in directories that its layer does not list.
func shellImage(t *testing.T, user string) v1.Image {
	files := []ociimage.File{ociimage.Program(t, "bin/busybox", "/bin/busybox")}
	for _, name := range []string{"sh", "sleep", "id", "find", "head", "cat"} {
		files = append(files, ociimage.Symlink("bin/"+name, "busybox"))
	}
	return workloadImage(t, user, files...)
}

// onTerminal runs a command whose standard input is a terminal.
func onTerminal(t *testing.T, r *rig.Rig, args ...string) rig.Result {
	t.Helper()
	keyboard, tty, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	defer tty.Close()
	command := r.Command(args...)
	command.Stdin = tty
	return r.Launch(command).Wait()
}

func TestEverythingWorksInAStateDirectoryWithALongPath(t *testing.T) {
	// 40 bytes overflow the address of gVisor's socket. 1500 overflow the daemon's too, and the options of a mount.
	for _, bytes := range []int{40, 1500} {
		t.Run(itoa(bytes), func(t *testing.T) {
			r := parallel(t)
			lengthen(r, bytes)
			assert.Contains(t, r.Try("get", "actors").Stderr, filepath.Join(r.StateDir, "sluice.sock"))
			const hasTerminal = "test -t 0 && echo terminal"
			assert.Contains(t, onTerminal(t, r, shell(hasTerminal, "-it")...).Stdout, "terminal")

			d := r.Serve()
			r.Apply(withImage(rig.Template("coder", "", "spares: 1"), ociimage.WriteLayout(t, t.TempDir(), "", shellImage(t, ""))))
			r.Await("sandboxtemplate/coder", "Ready")
			r.Eventually("a spare is ready", func() bool { return d.Stock().Spares == 1 })
			r.Must("create", "a1", "--from", "sandboxtemplate/coder")
			assert.Equal(t, "Spare", r.Status("actor/a1").LastActivation.HeadStart)
			assert.Equal(t, 1, d.State("a1", "/count").Count)
			assert.Contains(t, onTerminal(t, r, "exec", "-it", "a1", "--", "sh", "-c", hasTerminal).Stdout, "terminal")
			r.Must("fork", "a1", "a2")
			assert.Equal(t, 2, d.State("a2", "/count").Count)

			require.Zero(t, d.Stop(syscall.SIGTERM).Code)
			assert.NoFileExists(t, filepath.Join(r.StateDir, "sluice.sock"))
			assert.Regexp(t, `ok +sandbox`, r.Must("doctor"))
			d = r.Serve()
			assert.Equal(t, 2, d.State("a1", "/count").Count, "it was adopted")
			r.Must("suspend", "a1")
			assert.Equal(t, 3, d.State("a1", "/count").Count)
		})
	}
}

func TestDoctorFailsWhereTheDaemonCouldNotRestoreAnActor(t *testing.T) {
	r := parallel(t)
	r.Program = plainSluice(t)
	dir := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(filepath.Dir(rig.Runsc()), "gvisor-bin"), filepath.Join(dir, "gvisor-bin")))
	broken := filepath.Join(dir, "runsc")
	writeExecutable(t, broken, fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *' restore '*) exit 1;; esac\nexec %s \"$@\"\n", rig.Runsc()))

	refused := r.Try("doctor", "--runsc", broken)
	assert.Equal(t, 1, refused.Code)
	assert.Regexp(t, `FAIL +sandbox +restore`, refused.Stdout)
	assert.Regexp(t, `ok +sandbox`, r.Must("doctor"))
	assert.NoDirExists(t, filepath.Join(r.StateDir, "selfcheck"))
}

// underUmask returns a command that has this umask, without changing that of the tests.
func underUmask(mask fs.FileMode, command *exec.Cmd) *exec.Cmd {
	command.Path, command.Args = "/bin/sh", slices.Concat([]string{"sh", "-c", fmt.Sprintf(`umask %03o; exec "$@"`, mask), "sh"}, command.Args)
	return command
}

func TestTheUmaskNeitherShutsOutAWorkloadNorOpensTheState(t *testing.T) {
	for _, mask := range []fs.FileMode{0o077, 0o027, 0} {
		t.Run(fmt.Sprintf("%03o", mask), func(t *testing.T) {
			r := parallel(t)
			require.NoError(t, os.Mkdir(r.StateDir, 0o755))
			skill := ociimage.File{Name: "sub/SKILL.md", Content: "read\n"}
			git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test")})
			oci := registry.Start(t, registry.Options{Options: r.TLS("registry.test")})
			s3 := s3server.Start(t, s3server.Options{Options: r.TLS("s3.test")})
			image := ociimage.WriteLayout(t, t.TempDir(), "", shellImage(t, "1000:1000"))

			r.LaunchDaemon(underUmask(mask, r.ServeCommand()))
			r.Apply(rig.Secret("keys", "a: hush"), fmt.Sprintf(`kind: SandboxTemplate
metadata: {name: coder}
spec:
  spares: 0
  containers: [{name: app, image: %q, command: [sh, -c, "exec sleep 9999"], workingDir: /work/deep}]
  artifacts:
    - {mountPath: /skills/deep/git, git: {url: %q, commit: %q}}
    - {mountPath: /skills/deep/oci, oci: {reference: %q}}
    - {mountPath: /skills/deep/s3, s3: {endpoint: %q, bucket: skills, key: c.tar, sha256: %q}}`,
				image, git.RepoURL("skills.git"), git.Commit(t, "skills.git", skill),
				oci.Push(t, "skill:1", ociimage.Artifact(t, ociimage.Blob{Title: skill.Name, Content: []byte(skill.Content)})),
				s3.URL, s3.Put(t, "skills", "c.tar", ociimage.Tar(t, skill))))
			r.Must("create", "a1", "--from", "sandboxtemplate/coder", "--param", "task=42")
			const readAll = `set -e; id -u; for dir in /run /etc /work /skills /bin; do find $dir -type f -exec head -c1 {} + >/dev/null; done; cat /skills/deep/*/sub/*`
			assert.Equal(t, "1000\nread\nread\nread\n", inShell(r, "a1", readAll))
			r.Must("suspend", "a1")
			assert.Equal(t, "1000\nread\nread\nread\n", inShell(r, "a1", readAll))

			out := t.TempDir()
			report, learned, copied := filepath.Join(out, "report"), filepath.Join(out, "learned"), filepath.Join(out, "copied")
			run := r.Command(shell("cat /mnt/deep/file", "-u", "1000", "-v", r.File("file", "read")+":/mnt/deep/file:ro", "--report", report, "--learn", learned)...)
			assert.Equal(t, "read", r.Launch(underUmask(mask, run)).Wait().Stdout)
			require.Zero(t, r.Launch(underUmask(mask, r.Command("cp", "a1:/etc/hosts", copied))).Wait().Code)
			for _, path := range []string{report, learned, copied} {
				info, err := os.Stat(path)
				require.NoError(t, err)
				assert.Equal(t, 0o644&^mask, info.Mode(), path)
			}
			assertPrivate(t, r.StateDir)
		})
	}
}

// assertPrivate checks that other users can read only the public parts of a state directory, and change none.
func assertPrivate(t *testing.T, stateDir string) {
	t.Helper()
	entries, err := os.ReadDir(stateDir)
	require.NoError(t, err)
	for _, entry := range entries {
		closed := fs.FileMode(0o077)
		if entry.Name() == "trust" || entry.Name() == "gvisor-builds" {
			closed = 0o022
		}
		info, err := entry.Info()
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&closed, entry.Name())
	}
}
