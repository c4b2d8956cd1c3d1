package e2e_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// watchScheduling returns a function that lists the files for CPU time and freezing that were written since, in the
// cgroups or their parents.
func watchScheduling(t *testing.T, cgroups []string) func() []string {
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(watch) })
	for _, cgroup := range cgroups {
		for _, dir := range []string{cgroup, filepath.Dir(cgroup)} {
			_, err := unix.InotifyAddWatch(watch, dir, unix.IN_MODIFY)
			require.NoError(t, err)
		}
	}
	return func() (written []string) {
		buffer := make([]byte, 1<<20)
		n, err := unix.Read(watch, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		require.NoError(t, err)
		for events := bytes.NewBuffer(buffer[:n]); events.Len() > 0; {
			header := events.Next(unix.SizeofInotifyEvent)
			name := unix.ByteSliceToString(events.Next(int(binary.NativeEndian.Uint32(header[len(header)-4:]))))
			if strings.HasPrefix(name, "cpu") || strings.Contains(name, "freeze") {
				written = append(written, name)
			}
		}
		return written
	}
}

func TestARevocationLeavesEverySandboxItsShareOfTheProcessors(t *testing.T) {
	// The host is crowded, since that is where holding sandboxes back would make a revocation quicker.
	const concerned = 16
	r := parallel(t)
	gone := make(chan struct{}, concerned+1)
	stream := r.HTTP("stream.test", func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
		gone <- struct{}{}
	})
	d := r.Serve()
	r.Apply(rig.Policy("skills", stream.URL), rig.Template("coder", "", usesSkills),
		rig.Policy("own", stream.URL), rig.Template("other", "", "egressPolicyRefs: [{name: own}]"))
	start := func(name, template string) {
		r.Must("create", name, "--from", "sandboxtemplate/"+template)
		d.Get(name, "/hold?url="+stream.URL)
		require.Equal(t, 1, d.State(name, "/").Held)
	}
	start("bystander", "other")
	for i := range concerned {
		start("a"+itoa(i), "coder")
	}
	written := watchScheduling(t, r.Cgroups())

	r.Apply(rig.Policy("skills", "https://other.test"))
	for i := range concerned {
		receive(t, gone, "the end of a revoked connection")
		r.Eventually("the actor sees its reset", func() bool { return d.State("a"+itoa(i), "/").Held == 0 })
	}
	assert.Empty(t, written())
	assert.Equal(t, 1, d.State("bystander", "/").Held)

	require.NoError(t, rewriteCPUWeight(r.Cgroups()))
	assert.NotEmpty(t, written(), "the watch sees no write")
}

// rewriteCPUWeight gives one of the cgroups the weight that it has.
func rewriteCPUWeight(cgroups []string) error {
	for _, dir := range cgroups {
		for _, name := range []string{"cpu.shares", "cpu.weight"} {
			if weight, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				return os.WriteFile(filepath.Join(dir, name), weight, 0)
			}
		}
	}
	return errors.New("no sandbox has a CPU weight")
}
