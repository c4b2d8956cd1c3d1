package shim

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	"github.com/containerd/log"

	"github.com/sluice-dev/sluice/netns"
)

// forwardPorts serves `kubectl port-forward`, for which containerd dials localhost in the pod's namespace. It passes
// each connection to the sandbox's own localhost, which no route could reach. It returns when the listener is closed.
func (r *runsc) forwardPorts(sandboxID string, listener net.Listener) {
	for serial := 0; ; serial++ {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // Out of descriptors.
			continue
		}
		go func() {
			defer conn.Close()
			inner, err := r.dialSandbox(sandboxID, conn, serial)
			if err != nil {
				log.L.WithError(err).Warn("could not forward a port")
				// A reset shows in kubectl as an error, and a plain close would not.
				_ = conn.(*net.TCPConn).SetLinger(0)
				return
			}
			defer inner.Close()
			go func() {
				_, _ = io.Copy(inner, conn)
				_ = inner.CloseWrite()
			}()
			_, _ = io.Copy(conn, inner)
		}()
	}
}

// dialSandbox connects to the port that conn was dialled to. runsc takes the other end from a Unix socket.
func (r *runsc) dialSandbox(sandboxID string, conn net.Conn, serial int) (*net.UnixConn, error) {
	dst, err := netns.OriginalDst(conn)
	if err != nil {
		return nil, err
	}
	// The shim runs in the sandbox's bundle, whose own path is too long for a socket.
	path := fmt.Sprintf("/proc/%d/cwd/forward-%d.sock", os.Getpid(), serial)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	defer listener.Close()

	var output bytes.Buffer
	command := exec.Command(r.settings.BinaryName, "--root", r.root, "port-forward", "--stream", path, sandboxID, strconv.Itoa(int(dst.Port())))
	command.Stderr = &output
	// The shim's reaper takes the status of every child.
	exits, err := reaper.Default.Start(command)
	if err != nil {
		return nil, err
	}
	if status, err := reaper.Default.Wait(command, exits); err != nil {
		return nil, err
	} else if status != 0 {
		return nil, fmt.Errorf("connect to port %d of the sandbox: %s", dst.Port(), bytes.TrimSpace(output.Bytes()))
	}
	return listener.AcceptUnix()
}
