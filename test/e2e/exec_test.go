package e2e_test

import (
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// startSession returns an exec that is running, and lasts until its input is closed.
func startSession(t *testing.T, r *rig.Rig, actor string) (*rig.Process, io.WriteCloser) {
	t.Helper()
	command := r.Command("exec", "-i", actor, "--", "cat")
	input, err := command.StdinPipe()
	require.NoError(t, err)
	session := r.Launch(command)
	_, err = io.WriteString(input, "attached\n")
	require.NoError(t, err)
	session.AwaitOutput("attached")
	return session, input
}

func randomBytes(n int) string {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return string(data)
}

func TestExecPassesStreamsAndExitCodes(t *testing.T) {
	r := parallel(t)
	withActor(r)
	assert.Equal(t, rig.Result{Stdout: "/tmp v\n", Stderr: "err\n", Code: 7},
		r.Try("exec", "a1", "-w", "/tmp", "-e", "K=v", "--", "sh", "-c", "cat; echo $PWD $K; echo err >&2; exit 7"))
	assert.Equal(t, rig.Result{Stdout: "out\n", Stderr: "err\n"},
		r.Try("exec", "a1", "--", "sh", "-c", "echo out >/dev/stdout; echo err >/dev/stderr"))
	for _, code := range []int{1, 128, 255} {
		assert.Equal(t, rig.Result{Code: code}, r.Try("exec", "a1", "--", "sh", "-c", "exit "+itoa(code)))
	}
	assert.Equal(t, 128+9, r.Try("exec", "a1", "--", "sh", "-c", "kill -9 $$").Code)

	data := randomBytes(16 << 20)
	feed := func(command ...string) rig.Result {
		client := r.Command(append([]string{"exec", "-i", "a1", "--"}, command...)...)
		client.Stdin = strings.NewReader(data)
		return r.Launch(client).Wait()
	}
	copied := feed("cat")
	assert.True(t, copied == rig.Result{Stdout: data}, "%d bytes came back, code %d: %s", len(copied.Stdout), copied.Code, copied.Stderr)
	assert.Equal(t, rig.Result{Stdout: data[:3]}, feed("head", "-c", "3"), "a command need not read its input")

	for complaint, args := range map[string][]string{
		`"nonesuch"`:    {"a1", "--", "nonesuch"},
		"/nowhere":      {"a1", "-w", "/nowhere", "--", "true"},
		"no container":  {"a1", "-c", "other", "--", "true"},
		"a2":            {"a2", "--", "true"},
		`cannot run "/`: {"a1", "--", "/tmp"},
	} {
		failed := r.Try(append([]string{"exec"}, args...)...)
		assert.Equal(t, 125, failed.Code, args)
		assert.Contains(t, failed.Stderr, complaint)
	}
}

func TestExecForwardsSignalsAndEndsWithItsClient(t *testing.T) {
	r := parallel(t)
	withActor(r)
	trapping := r.Start("exec", "a1", "--", "sh", "-c", `trap "echo bye; exit 5" TERM; echo armed; while sleep 0.05; do :; done`)
	trapping.AwaitOutput("armed")
	assert.Equal(t, rig.Result{Stdout: "armed\nbye\n", Code: 5}, trapping.Stop(syscall.SIGTERM))

	// Ctrl-C on a shell's command line reaches the whole job.
	job := r.Start("exec", "a1", "--", "sh", "-c", "(echo armed; exec sleep 8888); true")
	job.AwaitOutput("armed")
	assert.Equal(t, 128+2, job.Stop(interrupt).Code)

	for _, flags := range []string{"-i", "-t"} {
		client := r.Command("exec", flags, "a1", "--", "sh", "-c", "sleep 8888 & echo armed; sleep 8888")
		// Input that the command never reads must not hide the client's end.
		client.Stdin = strings.NewReader(randomBytes(4 << 20))
		killed := r.Launch(client)
		killed.AwaitOutput("armed")
		killed.Stop(syscall.SIGKILL)
		r.Eventually("the processes are gone", func() bool { return !strings.Contains(r.Must("exec", "a1", "--", "ps"), "sleep 8888") })
	}
}

func TestExecGivesARealTerminal(t *testing.T) {
	r := parallel(t)
	withActor(r)
	keyboard, tty, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 101}))
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	require.NoError(t, err)
	defer screen.Close()
	go func() { _, _ = io.Copy(screen, keyboard) }()
	command := r.Command("exec", "-it", "a1", "--", "sh")
	command.Stdin, command.Stdout, command.Stderr = tty, tty, tty
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	session := r.Launch(command)
	require.NoError(t, tty.Close())
	defer func() {
		if t.Failed() {
			t.Logf("the screen: %q", readFile(t, screen.Name()))
		}
	}()
	typeAndSee := func(keys, want string) {
		t.Helper()
		seen := len(readFile(t, screen.Name()))
		_, err := keyboard.WriteString(keys)
		require.NoError(t, err)
		r.Eventually("the screen shows "+want, func() bool { return strings.Contains(readFile(t, screen.Name())[seen:], want) })
	}

	r.Eventually("the screen shows a prompt", func() bool { return strings.Contains(readFile(t, screen.Name()), "# ") })
	typeAndSee("test -t 0 -a -t 1 -a -t 2 && echo $TERM $(stty size)\r", "xterm 31 101\r\n")
	typeAndSee(`sh -c 'trap "stty size" WINCH; echo wait$((1+1)); while sleep 0.05; do :; done'`+"\r", "wait2")
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	r.Eventually("the job has seen the new size", func() bool { return strings.Contains(readFile(t, screen.Name()), "40 120") })
	typeAndSee("\x03", "# ")
	typeAndSee("echo code $?\r", "code 130")
	typeAndSee(`sh -c 'echo wait$((1+2)); exec sleep 8888'`+"\r", "wait3")
	typeAndSee("\x1a", "Stopped")
	typeAndSee("kill -9 %1; wait; echo done$((2+2))\r", "done4")
	// The shell refuses a plain exit until it has noticed that its stopped job is gone.
	typeAndSee("exec sh -c 'exit 4'\r", "")
	assert.Equal(t, 4, session.Wait().Code)
}

func TestCopyNeedsNothingFromTheImage(t *testing.T) {
	r := parallel(t)
	image := workloadImage(t, "1000:2000", ociimage.Program(t, "stat", "/bin/busybox"), ociimage.Dir("data"))
	r.Serve()
	r.Apply(withImage(rig.Template("coder", ""), ociimage.WriteLayout(t, t.TempDir(), "", image)))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder", "--suspended")
	in, out, data := t.TempDir(), t.TempDir(), randomBytes(8<<20)
	require.NoError(t, os.MkdirAll(in+"/tree/empty", 0o755))
	require.NoError(t, os.WriteFile(in+"/tree/a file", []byte(data), 0o750))
	require.NoError(t, os.Symlink("a file", in+"/tree/link"))

	r.Must("cp", in+"/tree", "a1:/data")
	r.Must("cp", r.File("note", "text"), "a1:/new/dir/renamed")
	assert.Equal(t, "1000:2000 750\n1000:2000 644\n", r.Must("exec", "a1", "--", "/stat", "-c", "%u:%g %a", "/data/tree/a file", "/new/dir/renamed"))
	r.Must("suspend", "a1")
	r.Must("cp", "a1:/data/tree", out+"/copy")
	r.Must("cp", "a1:new/dir/renamed", out)
	assert.True(t, readFile(t, out+"/copy/link") == data)
	assert.DirExists(t, out+"/copy/empty")
	assert.Equal(t, "text", readFile(t, out+"/renamed"))

	for complaint, args := range map[string][]string{
		"/absent: no such file": {"a1:/absent", out + "/absent"},
		in + "/absent":          {in + "/absent", "a1:/data"},
		"read-only":             {in + "/tree", "a1:/run/sluice"},
		"NAME:PATH":             {in, out},
	} {
		failed := r.Try(append([]string{"cp"}, args...)...)
		assert.Equal(t, 1, failed.Code, args)
		assert.Contains(t, failed.Stderr, complaint)
	}
	assert.NoFileExists(t, out+"/absent")
}

func TestLogsFollowAnActorThroughASuspend(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(shellTemplate(`touch /say; tail -f /say & true`))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	inShell(r, "a1", "echo one >>/say")
	follower := r.Start("logs", "-f", "a1")
	follower.AwaitOutput("one\n")
	r.Must("suspend", "a1")
	inShell(r, "a1", "echo two >>/say")
	follower.AwaitOutput("two\n")
	assert.Equal(t, "one\ntwo\n", r.Must("logs", "a1"))
	r.Must("delete", "--wait", "actor/a1")
	assert.Equal(t, rig.Result{Stdout: "one\ntwo\n"}, follower.Wait())
}

func TestExecServesAUserWhoIsNotRoot(t *testing.T) {
	r := parallel(t)
	image := workloadImage(t, "1000:2000", ociimage.Program(t, "busybox", "/bin/busybox"))
	r.Serve()
	r.Apply(withImage(rig.Template("coder", ""), ociimage.WriteLayout(t, t.TempDir(), "", image)))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder", "--param", "task=one")
	const script = "id -u >/dev/stdout; cat /run/sluice/params/task >/dev/stderr"
	assert.Equal(t, rig.Result{Stdout: "1000\n", Stderr: "one"}, r.Try("exec", "a1", "--", "/busybox", "sh", "-c", script))
	assert.Equal(t, rig.Result{Stdout: "1000\r\none!"}, r.Try("exec", "-t", "a1", "--", "/busybox", "sh", "-c", script+"; echo -n ! >/dev/tty"))
}
