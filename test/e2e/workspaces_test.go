package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// awkwardFiles makes what a reader on the host could be misled by. $1 is a directory of the host.
const awkwardFiles = `mkdir -p /work/locked && cd /work && rm /bin/vi && echo private >locked/file && chmod 0 locked &&
	ln -s "$1" out && ln -s "../../../../../../../..$1/victim" up && ln -s loop loop &&
	cp /bin/busybox setuid && chown 7:8 setuid && chmod 6755 setuid && ln setuid twin && touch -d '2001-02-03 04:05:06' setuid &&
	echo odd >"$(printf 'new\nline \033[2J \377')" && echo >./-rf && echo >.wh.locked && truncate -s 8796093022208 sparse &&
	deep=$(printf 'level/%.0s' $(seq 300)) && mkdir -p deep && for round in 1 2 3 4 5; do mkdir -p next/$deep && mv deep next/$deep && mv next deep; done`

// listFiles shows all of /work that a path can name, and whether a file of the image is still removed.
const listFiles = `cd /work && find . -maxdepth 2 ! -type d -exec stat -c '%N %F %a %u:%g %h %s %y' {} + | sort &&
	find . -maxdepth 2 -type f -size -100000k -exec sha256sum {} + | sort && stat -c '%n %a' */ 2>/dev/null; ls /bin/vi 2>&1; true`

func withResources(template, resources string) string {
	return strings.Replace(template, "      command:", "      resources: {"+resources+"}\n      command:", 1)
}

func killAll(t *testing.T, pids []int) {
	require.NotEmpty(t, pids)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended with another.
	}
}

func TestFilesOutliveWhateverEndsTheirSandbox(t *testing.T) {
	s := newScene(t).begin(withResources(rig.Template("coder", ""), "memory: 128Mi"))
	outside := filepath.Dir(s.File("victim", "untouched"))
	s.Must("exec", "a1", "--", "sh", "-c", awkwardFiles, "sh", outside)

	for _, end := range []struct {
		name, says string
		do         func()
	}{
		{"an exit", "exited with code 3", func() { _, _, _ = s.d.Send("a1", "/exit?code=3") }},
		{"the workload's memory", "out of memory", func() { _, _, _ = s.d.Send("a1", "/fill?mib=256") }},
		{"the memory of an exec", "out of memory", func() {
			// The kernel kills the largest of the sandbox's processes on the host, which here is gVisor's own.
			assert.Contains(t, s.Try("exec", "a1", "--", "sh", "-c", "cat /dev/zero >/dev/shm/large").Stderr, "ran out of memory")
		}},
		{"a kill of gVisor", "signal 9", func() { killAll(t, s.Processes("runsc-sandbox")) }},
		{"a kill of the gofer", "", func() { killAll(t, s.Processes("runsc-gofer")) }},
		{"a reboot", "", func() {
			s.d.Stop(syscall.SIGKILL)
			s.Reboot()
			s.serve()
		}},
	} {
		inShell(s.Rig, "a1", "echo '"+strings.ReplaceAll(end.name, "'", "")+"' >>/work/history")
		want, boot := inShell(s.Rig, "a1", listFiles), s.d.State("a1", "/").Boot
		if end.do(); end.name != "a reboot" {
			assert.Contains(t, s.awaitPhase("a1", "Failed").Condition("Ready").Message, end.says, end.name)
		}
		require.NoError(t, s.resume("a1"), end.name)
		assert.Equal(t, want, inShell(s.Rig, "a1", listFiles), "after %s", end.name)
		assert.NotEqual(t, boot, s.d.State("a1", "/").Boot, "after %s it boots", end.name)
	}

	// With no change but a file that came and went, its memory returns too.
	s.counts["a1"] = 0
	s.count("a1")
	want := inShell(s.Rig, "a1", listFiles)
	require.NoError(t, s.suspend("a1"))
	inShell(s.Rig, "a1", "cat /work/history >/work/scratch && rm /work/scratch")
	_, _, _ = s.d.Send("a1", "/exit")
	s.awaitPhase("a1", "Failed")
	require.NoError(t, s.resume("a1"))
	s.count("a1")

	// The same files come out of a snapshot, for a fork and for a worker that lacks the workspace.
	require.NoError(t, s.fork("a1", "twin"))
	require.NoError(t, s.suspend("a1"))
	s.d.Stop(syscall.SIGTERM)
	s.flags = []string{"--workspace-cache", "0"}
	s.serve()
	s.Eventually("the suspended actor's workspace is evicted", func() bool { return len(s.Workspaces()) == 1 })
	for _, name := range []string{"a1", "twin"} {
		s.count(name)
		assert.Equal(t, want, inShell(s.Rig, name, listFiles), name)
		assert.Equal(t, "deep\n", inShell(s.Rig, name, `cd /work/deep && deep=$(printf 'level/%.0s' $(seq 300)) && ln -s $deep/deep /work/deep/hop &&
			for round in 1 2 3; do ln -s $deep/deep $(printf 'hop/%.0s' $(seq $round))hop; done && ls hop/hop/hop/hop/$deep`), name)
	}
	assert.Equal(t, "untouched", readFile(t, filepath.Join(outside, "victim")))

	// No other user of the host gets further than the top, even if the state directory lets them in.
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(s.StateDir), 0o755), os.Chmod(s.StateDir, 0o755)))
	find := exec.Command("find", s.StateDir, "-mindepth", "2", "!", "-path", "*/trust/*", "!", "-path", "*/gvisor-builds/*")
	find.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 7, Gid: 8}}
	find.Dir, find.Env = "/", []string{"LC_ALL=C"}
	reached, _ := find.CombinedOutput()
	assert.Contains(t, string(reached), "workspaces': Permission denied")
	assert.NotRegexp(t, `(?m)^/`, string(reached))

	require.NoError(t, errors.Join(s.remove("a1"), s.remove("twin")))
	s.AwaitNoOrphans(s.d)
}

func TestOpenFilesAndLinksWorkInClonesForksAndBoots(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	script, err := json.Marshal(readFile(t, "testdata/workspace/holder.py"))
	require.NoError(t, err)
	r.Apply(fmt.Sprintf(`kind: SandboxTemplate
metadata: {name: holder}
spec:
  containers: [{name: app, image: %q, resources: {memory: 128Mi}, command: [python3, -c, %s], readyz: {httpGet: {port: 8080}, timeoutSeconds: 60}}]`, rig.ClientsImage(t), script))
	assertAfter := func(path, name string, uses, sinceBoot int) {
		t.Helper()
		_, report := d.Get(name, path)
		assert.Equal(t, fmt.Sprintf("rows=%d mapped=%[1]d linked=%[1]d removed=%d fifo sparse=1 kept renamed=True/False", uses, sinceBoot), report, name)
	}
	r.Must("create", "a1", "--from", "sandboxtemplate/holder")
	assertAfter("/use", "a1", 1, 1)
	// The second fork needs the write to a page that was mapped and dirty at the first.
	for i, fork := range []string{"first", "second"} {
		r.Must("fork", "a1", fork)
		assertAfter("/use", "a1", i+2, i+2)
		assertAfter("/use", fork, i+2, i+2)
	}
	r.Must("suspend", "a1")
	assertAfter("/use", "a1", 4, 4)
	assertAfter("/", "first", 2, 2)
	r.Must("restart", "a1")
	assertAfter("/use", "a1", 5, 1)

	// gVisor would read a removed file whole, holes included.
	holding := r.Start("exec", "a1", "--", "sh", "-c", "truncate -s 4398046511104 /huge; exec 3</huge; rm /huge; echo held; sleep 600")
	holding.AwaitOutput("held")
	assert.Contains(t, r.Try("suspend", "a1").Stderr, "4194304 MiB of removed files")
	holding.Stop(syscall.SIGINT)
	assertAfter("/use", "a1", 6, 2)

	// Node's process on the host is larger than gVisor's, so the kernel kills it alone.
	assert.Contains(t, r.Try("exec", "a1", "--", "node", "-e", "for (held = []; ; ) held.push(Buffer.alloc(1e7, 1))").Stderr, "out of memory")
	r.Eventually("the kill is shown", func() bool { return r.Status("actor/a1").Condition("LimitReached").Reason == "Memory" })
}

func TestAFullWorkspaceGivesENOSPCAndStillSuspendsAndBoots(t *testing.T) {
	s := newScene(t).begin(withResources(rig.Template("coder", ""), "ephemeral-storage: 16Mi"))
	const fill = "cat /dev/urandom 2>&1 >>/large; stat -c %s /large"
	assertFull := func() {
		t.Helper()
		message, size, _ := strings.Cut(strings.TrimSpace(inShell(s.Rig, "a1", fill)), "\n")
		assert.Contains(t, message, "No space left on device")
		bytes, err := strconv.Atoi(size)
		require.NoError(t, err)
		assert.InDelta(t, 16<<20, bytes, 512<<10)
	}
	assertFull()
	require.NoError(t, s.suspend("a1"))
	s.count("a1")
	s.Must("restart", "a1")
	assertFull()

	made := inShell(s.Rig, "a1", "rm /large; mkdir /many; cd /many; n=0; while true >$n; do n=$((n+1)); done 2>&1; echo $n")
	assert.Regexp(t, `No space left on device\n16\d\d\d\n`, made)
	s.Eventually("the limit is shown", func() bool {
		return strings.Contains(s.status("a1").Condition("LimitReached").Message, "files and directories that its ephemeral-storage allows")
	})
	s.Must("restart", "a1")
	inShell(s.Rig, "a1", "rm /many/1?? && echo room >/many/again")
}

func TestAWorkloadGetsENOSPCBeforeTheHostsDiskIsFull(t *testing.T) {
	s := newScene(t)
	small := disk.Mount(t, s.StateDir, 400<<20)
	s.begin(rig.Template("coder", ""))
	for range 2 {
		assert.Contains(t, inShell(s.Rig, "a1", "cat /dev/zero 2>&1 >/large; sync; true"), "No space left on device")
		s.Eventually("the cause is shown", func() bool {
			return strings.Contains(s.status("a1").Condition("LimitReached").Message, "the host's disk is nearly full")
		})
		// By the write, the limit has followed the removal down. A write that is refused makes ext4 drop its discards.
		inShell(s.Rig, "a1", "rm /large; sleep 0.5; echo early >/small; true")
		s.Eventually("the host has its room back", func() bool { return s.DiskBytes("workspaces") < 32<<20 })
		s.Eventually("it can write", func() bool { return s.Try("exec", "a1", "--", "sh", "-c", "echo kept >/small").Code == 0 })
	}
	require.NoError(t, s.suspend("a1"))
	assert.Equal(t, "kept\n", inShell(s.Rig, "a1", "cat /small"))

	// Something else takes all the room while a write has yet to reach the disk.
	digest := inShell(s.Rig, "a1", "head -c 1m /dev/urandom | tee /unsynced | sha256sum")
	small.Fill(0)
	s.Must("restart", "a1")
	assert.Equal(t, digest, inShell(s.Rig, "a1", "sha256sum </unsynced"))
	small.Free()
	s.Eventually("it can write again", func() bool { return s.Try("exec", "a1", "--", "sh", "-c", "echo more >/more && sync").Code == 0 })
}

func TestForksShareTheirParentsFilesAndSnapshotsStoreOnlyChanges(t *testing.T) {
	const size = 48 << 20
	s := newScene(t).begin(rig.Template("coder", ""))
	inShell(s.Rig, "a1", fmt.Sprintf("head -c %d /dev/urandom >/large && cp /large /copy", size))
	require.NoError(t, s.suspend("a1"))
	stored := s.DiskBytes("snapshots/.packs")
	assert.InDelta(t, size, stored, 1<<20)

	onDisk := func() int64 { return s.DiskBytes("workspaces", "snapshots/.packs") }
	before := onDisk()
	digests := map[string]string{}
	for _, fork := range []string{"f1", "f2", "f3"} {
		digests[fork] = inShell(s.Rig, "a1", "echo "+fork+" >>/log; cat /log /large | sha256sum")
		require.NoError(t, s.fork("a1", fork))
	}
	assert.InDelta(t, 2*size, onDisk()-before, size/2, "one copy of both files serves all three")

	inShell(s.Rig, "a1", "head -c 100000 /dev/urandom | dd of=/large bs=1M seek=20 conv=notrunc 2>&1")
	require.NoError(t, s.suspend("a1"))
	assert.Less(t, s.DiskBytes("snapshots/.packs")-stored, int64(1<<20))
	require.NoError(t, s.remove("a1"))

	// A line of forks outgrows the layers that one workspace may have.
	last := "f3"
	for generation := range 9 {
		next := "g" + itoa(generation)
		inShell(s.Rig, last, "mkdir -p /line && mv /line /moved && mkdir /line && mv /moved /line/"+next+" && echo "+next+" >/line/name")
		require.NoError(t, s.fork(last, next))
		require.NoError(t, s.remove(last))
		last, digests[next] = next, digests[last]
		delete(digests, "f3")
	}
	assert.Equal(t, "g0\n", inShell(s.Rig, last, "cat /line/g8/g7/g6/g5/g4/g3/g2/g1/name"))
	for _, fork := range []string{"f1", "f2", last} {
		assert.Equal(t, digests[fork], inShell(s.Rig, fork, "cat /log /large | sha256sum"), fork)
		require.NoError(t, s.remove(fork))
	}
	s.Eventually("the room is given back", func() bool { return onDisk() < 1<<20 })
}

func TestAnActorComesBackFromItsNewestBackupWhenItsMachineIsLost(t *testing.T) {
	r := parallel(t)
	d, bucket := serveWithBucket(t, r, "20s")
	r.Apply(rig.Template("coder", "", "backupInterval: 1s"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	inShell(r, "a1", "echo old >/before")
	r.Must("suspend", "a1")

	// The writer counts in /a and then in /z, with a slow file between them, so only one instant has them this close.
	inShell(r, "a1", `rm /before; echo 0 | tee /a /z; (n=0; while n=$((n+1)); do
		echo $n >/next; mv /next /a; head -c 2m /dev/urandom >/m; echo $n >/next; mv /next /z; done) >/dev/null 2>&1 &`)
	const uploads = `sluice_worker_operation_seconds_count{operation="backup",result="Succeeded"}`
	var written string
	r.Eventually("the writer has begun", func() bool {
		written = inShell(r, "a1", "cat /z")
		return written != "0\n"
	})
	seen := d.Metric(uploads)
	r.Eventually("a whole backup has followed", func() bool { return d.Metric(uploads) >= seen+2 })

	d.Stop(syscall.SIGKILL)
	r.Reboot()
	for _, dir := range []string{"workspaces", "snapshots", "sandboxes"} {
		require.NoError(t, os.RemoveAll(filepath.Join(r.StateDir, dir)))
	}
	r.Serve(bucket.flag("20s"))
	var least, a, z int
	_, err := fmt.Sscan(written+inShell(r, "a1", "test ! -e /before && cat /a /z"), &least, &a, &z)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, z, least)
	assert.Contains(t, []int{z, z + 1}, a)
	assert.Equal(t, "BootedOnBackup", r.Status("actor/a1").Condition("MemoryRestored").Reason)

	r.Must("delete", "--wait", "actor/a1", "sandboxtemplate/coder")
	r.Eventually("nothing is left in the bucket", func() bool { return bucket.empty(t) })
}
