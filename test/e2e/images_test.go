package e2e_test

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// layeredImage uses what real images do: whiteouts, an opaque directory, hard links, absolute symlinks, a named user
// and a zstd layer.
func layeredImage(t *testing.T) v1.Image {
	return ociimage.FromLayers(t,
		v1.Config{
			Entrypoint: []string{"/bin/sh", "-c"},
			Cmd:        []string{`id; pwd; echo "$HOME $MODE $SSL_CERT_FILE"; echo /data/* /data/opaque/*; cat /hard /abs; touch /tmp/x mine`},
			Env:        []string{"MODE=image", "SSL_CERT_FILE=/etc/own.pem"}, User: "agent", WorkingDir: "/home/agent",
		},
		ociimage.Gzip(t, ociimage.Tar(t,
			ociimage.Dir("bin"), ociimage.Program(t, "bin/sh", "/bin/busybox"),
			ociimage.Symlink("bin/id", "/bin/sh"), ociimage.Symlink("bin/cat", "sh"), ociimage.Symlink("bin/touch", "sh"),
			ociimage.Dir("etc"), ociimage.Symlink("etc/resolv.conf", "/run/elsewhere"),
			ociimage.File{Name: "etc/passwd", Content: "agent:x:1000:1001::/home/agent:/bin/sh\n"},
			ociimage.File{Name: "etc/group", Content: "agents:x:1001:\ntools:x:50:agent\n"},
			ociimage.Dir("home"), ociimage.File{Name: "home/agent", Type: tar.TypeDir, UID: 1000, GID: 1001},
			ociimage.Dir("data"), ociimage.Dir("data/opaque"),
			ociimage.File{Name: "data/gone"}, ociimage.File{Name: "data/opaque/old"}, ociimage.File{Name: "data/kept", Content: "kept\n"},
			ociimage.File{Name: "hard", Type: tar.TypeLink, Link: "data/kept"}, ociimage.Symlink("abs", "/data/kept"),
		)),
		ociimage.Zstd(t, ociimage.Tar(t,
			ociimage.File{Name: "data/.wh.gone"}, ociimage.File{Name: "data/opaque/.wh..wh..opq"}, ociimage.File{Name: "data/opaque/new"},
		)))
}

const layeredOutput = `uid=1000(agent) gid=1001(agents) groups=1001(agents),50(tools)
/home/agent
/home/agent image /run/sluice/ca-bundle.pem
/data/kept /data/opaque /data/opaque/new
kept
kept
`

func TestAnImageRunsAsUnderDockerFromEverySource(t *testing.T) {
	r := parallel(t)
	image := layeredImage(t)
	layout := ociimage.WriteLayout(t, t.TempDir(), "v1", image)
	assert.Equal(t, layeredOutput, r.Must("run", layout))
	assert.Equal(t, layeredOutput, r.Must("run", ociimage.WriteArchive(t, filepath.Join(t.TempDir(), "image.tar"), image)))
	assert.Equal(t, "user /mine /data 0\n", r.Must("run", "-e", "MODE=user", "-e", "SSL_CERT_FILE=/mine", "-w", "/data", "-u", "0", layout,
		"--", `echo $MODE $SSL_CERT_FILE $PWD $(id -u)`))
	assert.Contains(t, r.Try("run", layout, "--", "touch /data/x").Stderr, "Permission denied")
}

// gnuGzip returns this machine's gzip and its libraries. Unlike BusyBox's, it refuses a file that has other links.
func gnuGzip(t *testing.T) []ociimage.File {
	libraries, err := exec.Command("ldd", "/bin/gzip").Output()
	require.NoError(t, err)
	files := []ociimage.File{ociimage.Program(t, "gzip", "/bin/gzip")}
	for word := range strings.FieldsSeq(string(libraries)) {
		if filepath.IsAbs(word) {
			files = append(files, ociimage.Program(t, word, word))
		}
	}
	return files
}

func TestAFileOfASharedLayerHasOneLinkAndAWriteToItStaysInItsSandbox(t *testing.T) {
	r := parallel(t)
	base := ociimage.Tar(t, append(gnuGzip(t), ociimage.Program(t, "sh", "/bin/busybox"), ociimage.File{Name: "shared", Content: "base\n"},
		ociimage.File{Name: "data/x.gz", Content: string(ociimage.Gzip(t, []byte("unzipped\n")))})...)
	run := func(name, script string) string {
		image := ociimage.FromLayers(t, v1.Config{}, base, ociimage.Tar(t, ociimage.File{Name: name}))
		script += "; /gzip -d /data/x.gz && read x < /data/x && read line < /shared && echo $x $line"
		return r.Must("run", ociimage.WriteLayout(t, t.TempDir(), "", image), "--", "/sh", "-c", script)
	}
	assert.Equal(t, "unzipped changed\n", run("writer", "echo changed > /shared"))
	assert.Equal(t, "unzipped base\n", run("reader", ":"))

	copies, err := filepath.Glob(filepath.Join(r.StateDir, "images", "layers", "*", "files", "shared"))
	require.NoError(t, err)
	assert.Len(t, copies, 1)

	r.Must("prune")
	left, err := filepath.Glob(filepath.Join(r.StateDir, "images", "*", "*"))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAPrivateImageIsPulledOnceWithTheUsersDockerLogin(t *testing.T) {
	r := parallel(t)
	private := registry.Start(t, registry.Options{Options: r.TLS("registry.test"), Username: "me", Password: "opensesame"})
	private.Push(t, "team/agent:1", layeredImage(t))
	reference := private.Host + "/team/agent:1"

	refused := r.Try("run", reference)
	assert.Equal(t, 125, refused.Code)
	assert.Contains(t, refused.Stderr, "docker login")

	r.Env = []string{"DOCKER_CONFIG=" + filepath.Dir(r.File("config.json", string(private.DockerConfig())))}
	master, replica, err := pty.Open()
	require.NoError(t, err)
	defer master.Close()
	command := r.Command("run", reference)
	command.Stderr = replica
	run := r.Launch(command)
	replica.Close()
	progress, _ := io.ReadAll(master) // A terminal ends with an error.
	assert.Equal(t, layeredOutput, run.Wait().Stdout)
	assert.Contains(t, string(progress), "team/agent", "a pull shows progress on a terminal")

	private.Stop()
	assert.Equal(t, rig.Result{Stdout: layeredOutput}, r.Try("run", reference))
}

func TestADirectoryImageIsNeverWrittenTo(t *testing.T) {
	r := parallel(t)
	root := filepath.Join(t.TempDir(), "odd, name")
	require.NoError(t, os.MkdirAll(root, 0o755))
	writeExecutable(t, root+"/sh", readFile(t, "/bin/busybox"))

	assert.Equal(t, "written\n", r.Must("run", "-v", t.TempDir()+":/deep/volume", "-w", "/work", "dir:"+root,
		"--", "/sh", "-c", "echo written > /tmp/f && read line < /tmp/f && echo $line"))
	var files []string
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		files = append(files, strings.TrimPrefix(path, root))
		return err
	}))
	assert.Equal(t, []string{"", "/sh"}, files)
}
