package control

import (
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestNoDaemonSaysHowToStartOne(t *testing.T) {
	t.Chdir(t.TempDir())
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "stale.sock"})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())
	for _, socket := range []string{"missing.sock", "stale.sock"} {
		_, err := Dial(socket).List(t.Context(), v1alpha1.KindActor, "")
		assert.ErrorIs(t, err, ErrNoDaemon)
		assert.ErrorContains(t, err, "sluice serve")
	}
}

func TestDeniedPermissionAsksForRoot(t *testing.T) {
	err := explainDial("control.sock", &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EACCES)})
	assert.ErrorIs(t, err, fs.ErrPermission)
	assert.ErrorContains(t, err, "sudo")
}

func TestBinaryParameterIsRefusedAndNotAltered(t *testing.T) {
	_, err := Dial("unused").Fork(t.Context(), "default", "a", "b", map[string]string{"k": "\xff"})
	assert.ErrorContains(t, err, "not UTF-8")
}
