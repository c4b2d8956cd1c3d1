package runsc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var becomeSubreaper = sync.OnceValue(func() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a child subreaper: %w", err)
	}
	return nil
})

// hostProcess is one of a sandbox's processes on the host. It is held by a pidfd, so it is never mistaken for a later
// process with the same number, and waiting for it takes no thread.
type hostProcess struct {
	pid   int
	pidfd *os.File
	// gone is closed once the process has ended and, if it was our child, been reaped.
	gone chan struct{}
	// status is set before gone is closed, for a child.
	status *syscall.WaitStatus
}

// watchProcess returns nil if there is no such process.
func watchProcess(pid int) *hostProcess {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	_ = unix.SetNonblock(fd, true) // Cannot fail on a fresh descriptor.
	p := &hostProcess{pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), gone: make(chan struct{})}
	go p.reap()
	return p
}

func (p *hostProcess) reap() {
	defer close(p.gone)
	defer p.pidfd.Close()
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return ready > 0
			}
		}
	})
	var status syscall.WaitStatus
	if pid, _ := syscall.Wait4(p.pid, &status, syscall.WNOHANG, nil); pid == p.pid {
		p.status = &status
	}
}

// kill fails only for a process that has ended.
func (p *hostProcess) kill() { _ = p.signal(unix.SIGKILL) }

func (p *hostProcess) signal(signal unix.Signal) error {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	return errors.Join(closed, err)
}

// stop returns once every thread of a child has stopped.
func (p *hostProcess) stop(timeout time.Duration) error {
	if err := p.signal(unix.SIGSTOP); err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() {
		var info unix.Siginfo
		var err error = unix.EINTR
		for errors.Is(err, unix.EINTR) {
			err = unix.Waitid(unix.P_PID, p.pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		}
		stopped <- os.NewSyscallError("waitid", err)
	}()
	select {
	case err := <-stopped:
		return err
	case <-time.After(timeout):
		return ErrHung
	}
}

// exitCode is the code that a shell would report.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// reapParking reaps gVisor's descriptor-parking sidecars. One ends by itself with its sandbox and is named in no state
// file, so it can be a zombie before anyone has seen its number.
func reapParking() {
	// The kernel names only the first zombie. Listing every child takes far longer, and is for when that is another's to reap.
	for pid := firstZombie(); pid != 0; pid = firstZombie() {
		if reapIfParking(pid) {
			continue
		}
		lists, _ := filepath.Glob("/proc/self/task/*/children")
		for _, list := range lists {
			for _, pid := range readPIDs(list) {
				reapIfParking(pid)
			}
		}
		return
	}
}

func reapIfParking(pid int) (reaped bool) {
	name, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm")
	if !strings.HasPrefix(string(name), "runsc-fd-park") {
		return false
	}
	ended, _ := syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
	return ended == pid
}

// firstZombie returns a child that has ended, without reaping it, or 0.
func firstZombie() int {
	// The library's type hides the process number, which follows three numbers and their padding.
	var info struct {
		_   [4]int32
		pid int32
		_   [27]int32
	}
	_ = unix.Waitid(unix.P_ALL, 0, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) // It fails if there is no child.
	return int(info.pid)
}

// readPIDs reads a kernel list of process numbers. A list that is gone is empty.
func readPIDs(path string) []int {
	text, _ := os.ReadFile(path)
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		// A process outside this PID namespace is listed as 0.
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
