package e2e_test

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// fileClient makes the worker's calls on the files of one actor, as one user.
type fileClient struct {
	controlPlane
	id, user string
}

func newFileClient(t *testing.T, r *rig.Rig, actor, user string) fileClient {
	uid := strings.TrimSpace(r.Must("exec", actor, "--", "cat", "/run/sluice/identity/uid"))
	return fileClient{newControlPlane(t, r), "actor-" + uid, user}
}

func (c fileClient) at(path string) *workerv1.FilePath {
	return &workerv1.FilePath{Id: c.id, User: c.user, Path: path}
}

func all[Message any](stream interface{ Recv() (*Message, error) }, err error) (messages []*Message, _ error) {
	for err == nil {
		var message *Message
		if message, err = stream.Recv(); err == nil {
			messages = append(messages, message)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return messages, err
}

func (c fileClient) read(path string) (string, error) {
	var content strings.Builder
	parts, err := all[workerv1.ReadFileResponse](c.ReadFile(c.ctx, &workerv1.ReadFileRequest{File: c.at(path)}))
	for _, part := range parts {
		content.Write(part.GetData())
	}
	return content.String(), err
}

func (c fileClient) write(path, content string) error {
	stream, err := c.WriteFile(c.ctx)
	require.NoError(c.t, err)
	// Recv has the cause of any failure.
	_ = stream.Send(&workerv1.WriteFileRequest{Request: &workerv1.WriteFileRequest_Start_{Start: &workerv1.WriteFileRequest_Start{File: c.at(path)}}})
	for chunk := range slices.Chunk([]byte(content), 100_000) {
		_ = stream.Send(&workerv1.WriteFileRequest{Request: &workerv1.WriteFileRequest_Data{Data: chunk}})
	}
	_, err = all[workerv1.WriteFileResponse](stream, stream.CloseSend())
	return err
}

func (c fileClient) list(path string, depth uint32) (names []string) {
	entries, err := all[workerv1.FileInfo](c.ListFiles(c.ctx, &workerv1.ListFilesRequest{File: c.at(path), Depth: depth}))
	require.NoError(c.t, err)
	for _, entry := range entries {
		names = append(names, entry.GetName())
	}
	return names
}

func errOf[Response any](_ Response, err error) error { return err }

func TestTheWorkerAPIWorksOnFilesAsAUser(t *testing.T) {
	r := parallel(t)
	withActor(r)
	inShell(r, "a1", "mkdir -m 777 /w && echo secret >/w/root && chmod 600 /w/root && mkdir /many && cd /many && seq 1000 | xargs touch")
	c := newFileClient(t, r, "a1", "1000:2000")
	for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, 512 << 10, 512<<10 + 1, 64<<10 + 2<<20, 512<<10 + 2<<20, 9<<20 + 7} {
		data := randomBytes(size)
		require.NoError(t, c.write("/w/a/b/file", data))
		got, err := c.read("/w/a/b/file")
		require.NoError(t, err)
		assert.True(t, got == data, "%d bytes became %d", size, len(got))
	}
	kernel, err := c.read("/proc/version")
	require.NoError(t, err)
	assert.Contains(t, kernel, "Linux")

	inShell(r, "a1", "chmod 750 /w/a/b/file && ln -s a/b/file /w/link && ln -s /many /w/a/out")
	require.NoError(t, c.write("/w/link", "through"))
	file, err := c.StatFile(c.ctx, &workerv1.StatFileRequest{File: c.at("/w/a/b/file")})
	require.NoError(t, err)
	assert.Equal(t, []int64{int64(workerv1.FileInfo_FILE), 7, 0o750, 1000, 2000}, []int64{int64(file.Type), file.Size, int64(file.Mode), int64(file.Uid), int64(file.Gid)})
	link, err := c.MoveFile(c.ctx, &workerv1.MoveFileRequest{File: c.at("/w/link"), NewPath: "/w/moved"})
	require.NoError(t, err)
	assert.Equal(t, "moved SYMLINK a/b/file", link.Name+" "+link.Type.String()+" "+link.LinkTarget)
	assert.ElementsMatch(t, []string{"root", "moved", "a"}, c.list("/w", 0))
	assert.ElementsMatch(t, []string{"root", "moved", "a", "a/b", "a/out", "a/b/file"}, c.list("/w", 9))
	assert.Len(t, c.list("/many", 0), 1000)

	// The user may write to the first two, but may not make a file like either.
	inShell(r, "a1", "echo older | tee /open /tmp/open >/tmp/theirs && chmod 666 /open /tmp/open && chown 5:6 /open /tmp/open /tmp/theirs")
	require.NoError(t, errors.Join(c.write("/open", "1"), c.write("/tmp/open", "2"), newFileClient(t, r, "a1", "0").write("/tmp/theirs", "3")))
	assert.Equal(t, "1235:6\n", inShell(r, "a1", "cat /open /tmp/open /tmp/theirs; stat -c %u:%g /open /tmp/open /tmp/theirs | uniq; ls -A /tmp | grep sluice || :"))

	for want, errs := range map[codes.Code][]error{
		codes.PermissionDenied: {errOf(c.read("/w/root")), c.write("/w/root", "x"), c.write("/new", "x")},
		codes.NotFound:         {errOf(c.read("/absent")), errOf(c.RemoveFile(c.ctx, &workerv1.RemoveFileRequest{File: c.at("/absent")}))},
		codes.AlreadyExists:    {errOf(c.MakeDirectory(c.ctx, &workerv1.MakeDirectoryRequest{File: c.at("/w/a")}))},
		codes.InvalidArgument: {
			errOf(c.read("/w")), errOf(c.read("/dev/zero")), errOf(c.read("/w/root\x00")), c.write("/w/a", "x"),
			errOf(c.RemoveFile(c.ctx, &workerv1.RemoveFileRequest{File: c.at("/w/a")})),
			errOf(c.RemoveFile(c.ctx, &workerv1.RemoveFileRequest{File: c.at("/"), Recursive: true})),
		},
		codes.FailedPrecondition: {errOf(fileClient{c.controlPlane, "absent", ""}.read("/"))},
	} {
		for i, err := range errs {
			assert.Equal(t, want, status.Code(err), "%d: %v", i, err)
		}
	}

	watch, err := c.WatchFiles(c.ctx, &workerv1.WatchFilesRequest{File: c.at("/w"), Recursive: true})
	require.NoError(t, err)
	require.NoError(t, errOf(watch.Header()))
	await := func(want string) {
		t.Helper()
		for got := ""; got != want; {
			change, err := watch.Recv()
			require.NoError(t, err, want)
			got = change.Kind.String() + " " + change.Path
			assert.NotContains(t, got, ".sluice")
		}
	}
	require.NoError(t, errOf(c.MakeDirectory(c.ctx, &workerv1.MakeDirectoryRequest{File: c.at("/w/x/y")})))
	await("CREATED x/y")
	require.NoError(t, c.write("/w/x/y/new", "1"))
	await("CREATED x/y/new")
	inShell(r, "a1", "mv /w/x /w/z")
	await("RENAMED x")
	await("CREATED z/y/new")
	inShell(r, "a1", "echo more >>/w/z/y/new; chmod 600 /w/z/y/new")
	await("WRITTEN z/y/new")
	await("ATTRIBUTES_CHANGED z/y/new")
	require.NoError(t, errOf(c.RemoveFile(c.ctx, &workerv1.RemoveFileRequest{File: c.at("/w/a"), Recursive: true})))
	await("REMOVED a")
	assert.Len(t, c.list("/many", 0), 1000, "a removal follows no link")
	r.Must("suspend", "a1")
	assert.Equal(t, codes.Aborted, status.Code(errOf(all[workerv1.FileChange](watch, nil))))
}

func TestCopyTakesAndGivesTarStreams(t *testing.T) {
	r := parallel(t)
	withActor(r)
	source := t.TempDir()
	require.NoError(t, os.MkdirAll(source+"/sub/deep", 0o755))
	require.NoError(t, os.WriteFile(source+"/sub/deep/file", []byte("content"), 0o640))
	require.NoError(t, os.Link(source+"/sub/deep/file", source+"/twin"))
	feed := func(archive string, args ...string) rig.Result {
		command := r.Command(append([]string{"cp", "-"}, args...)...)
		command.Stdin = strings.NewReader(archive)
		return r.Launch(command).Wait()
	}
	archive, err := exec.Command("tar", "-cC", source, "./sub/deep/file", "twin").Output()
	require.NoError(t, err)
	assert.Equal(t, rig.Result{}, feed(string(archive), "a1:/tmp/new", "-u", "5:6"))
	assert.Equal(t, "5:6 640 2\n", inShell(r, "a1", "stat -c '%u:%g %a %h' /tmp/new/twin"))

	var names []string
	for back := tar.NewReader(strings.NewReader(r.Must("cp", "a1:/tmp/new/sub", "-"))); ; {
		header, err := back.Next()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			break
		}
		names = append(names, header.Name)
	}
	assert.Equal(t, []string{"sub", "sub/deep", "sub/deep/file"}, names)

	// The copy has root's rights, and a user of the actor may have laid links in its way.
	inShell(r, "a1", "mkdir /tmp/trap && ln -s /etc /tmp/trap/sub && ln -s ../../etc /tmp/trap/up")
	up := string(ociimage.Tar(t, ociimage.File{Name: "up/planted", Content: "x"}))
	for complaint, failed := range map[string]rig.Result{
		"leads out of the copy": feed(string(archive), "a1:/tmp/trap"), "out of the copy": feed(up, "a1:/tmp/trap"),
		"uncompressed tar": feed(randomBytes(1<<20), "a1:/tmp"), "is empty": feed("", "a1:/tmp"),
		"permission denied": feed(up, "a1:/etc", "-u", "5"),
	} {
		assert.Equal(t, 1, failed.Code, complaint)
		assert.Contains(t, failed.Stderr, complaint)
	}
	inShell(r, "a1", "test ! -e /etc/deep -a ! -e /etc/planted")
	assert.Equal(t, 3, feed(up, "absent:/tmp").Code)
}

func TestAnInterruptedCopyKeepsTheOldFileAndLeavesNoOther(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	inShell(r, "a1", "mkdir /dest && echo old >/dest/file")
	data := randomBytes(12 << 20)
	archive := ociimage.Tar(t, ociimage.File{Name: "file", Content: data})
	// begin returns a copy that has half of its input.
	begin := func() (*rig.Process, io.WriteCloser) {
		command := r.Command("cp", "-", "a1:/dest")
		input, err := command.StdinPipe()
		require.NoError(t, err)
		copying := r.Launch(command)
		require.NoError(t, errOf(input.Write(archive[:6<<20])))
		inShell(r, "a1", "until test -s /dest/.sluice-cp-*; do sleep 0.05; done")
		return copying, input
	}
	unchanged := func(name, after string) {
		r.Eventually("only the old file is left after "+after, func() bool { return inShell(r, name, "ls -A /dest; head -c 4 /dest/file") == "file\nold\n" })
	}
	for name, interruption := range map[string]func(*rig.Process){
		"a killed client": func(copying *rig.Process) { copying.Stop(syscall.SIGKILL) },
		"a short stream":  func(*rig.Process) {},
		"a killed daemon": func(*rig.Process) { d.Stop(syscall.SIGKILL); d = r.Serve() },
		"a suspend":       func(*rig.Process) { r.Must("suspend", "a1"); r.Must("restart", "a1") },
		"a restart":       func(*rig.Process) { r.Must("restart", "a1") },
	} {
		copying, input := begin()
		interruption(copying)
		input.Close()
		assert.NotZero(t, copying.Wait().Code, name)
		unchanged("a1", name)
	}

	copying, input := begin()
	r.Must("fork", "a1", "a2")
	unchanged("a2", "a fork")
	require.NoError(t, errors.Join(errOf(input.Write(archive[6<<20:])), input.Close()))
	assert.Equal(t, rig.Result{}, copying.Wait())
	out := t.TempDir()
	r.Must("cp", "a1:/dest/.", out)
	assert.True(t, readFile(t, out+"/file") == data)

	inShell(r, "a1", "truncate -s 8G /dest/file")
	reading := r.Start("cp", "a1:/dest/file", out)
	partials := func() []string {
		found, _ := filepath.Glob(out + "/.sluice*") // The pattern is sound.
		return found
	}
	r.Eventually("the copy out has begun", func() bool { return len(partials()) > 0 })
	assert.NotZero(t, reading.Stop(interrupt).Code)
	assert.Empty(t, partials())
	assert.True(t, readFile(t, out+"/file") == data)
}

func TestExecStillCopies(t *testing.T) {
	r := parallel(t)
	withActor(r)
	c := newFileClient(t, r, "a1", "")
	run := func(direction *workerv1.ExecRequest_Copy, input []byte) (output string, code int32) {
		stream, err := c.Exec(c.ctx)
		require.NoError(t, err)
		require.NoError(t, stream.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Start_{Start: &workerv1.ExecRequest_Start{Id: c.id, Copy: direction}}}))
		_ = stream.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Stdin{Stdin: input}}) // A read may have ended.
		responses, err := all[workerv1.ExecResponse](stream, stream.CloseSend())
		require.NoError(t, err)
		for _, response := range responses {
			output, code = output+string(response.GetStdout())+string(response.GetStderr()), response.GetExitCode()
		}
		return output, code
	}
	from := func(path string) *workerv1.ExecRequest_Copy {
		return &workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_FromPath{FromPath: path}}
	}
	inShell(r, "a1", "echo whole >/note")
	archive, _ := run(from("/note"), nil)
	_, code := run(&workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_ToPath{ToPath: "/tmp"}}, []byte(archive))
	assert.Zero(t, code)
	assert.Equal(t, "whole\n", inShell(r, "a1", "cat /tmp/note"))
	complaint, code := run(from("/absent"), nil)
	assert.EqualValues(t, 1, code)
	assert.Contains(t, complaint, "no such file")
}
