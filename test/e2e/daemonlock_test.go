package e2e_test

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The test plays a child that the daemon was starting when it was killed, and that still has the daemon's open files.
func TestADaemonWaitsForTheFilesOfOneThatWasKilled(t *testing.T) {
	r := parallel(t)
	killed := r.Serve()
	killed.Stop(syscall.SIGKILL)
	locked := func(name string) *os.File {
		file, err := os.Open(filepath.Join(r.StateDir, name))
		require.NoError(t, err)
		require.NoError(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
		return file
	}
	lock, usage, store := locked("daemon.lock"), locked("model-usage.lock"), locked("store.db")
	ingress, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	time.AfterFunc(time.Second, func() {
		ingress.Close()
		usage.Close()
		lock.Close()
		// The store is also mapped into memory, which is released apart from the descriptors.
		time.AfterFunc(300*time.Millisecond, func() { store.Close() })
	})

	d := r.Serve("--ingress", ingress.Addr().String())
	assert.Equal(t, ingress.Addr().String(), d.Ingress)
	r.Must("get", "actors")
}
