//go:build vm

// Package vm tests the release archive in an emulated machine with cgroup v2 and systemd. `make test-vm` runs it.
package vm

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-dev/sluice/test/vm/protocol"
)

var (
	arch    = flag.String("arch", "", "the machine's architecture")
	image   = flag.String("image", "", "the directory that hack/vm/image.sh printed")
	payload = flag.String("payload", "", "the tar file that the machine unpacks into /payload")
)

// patience bounds every wait. Emulation is some twenty times as slow as a real machine.
const patience = 8 * time.Minute

// machine is one QEMU process at a time, on a disk that outlasts it.
type machine struct {
	dir   string
	qemu  *exec.Cmd
	ended chan struct{}
	agent *rpc.Client
}

// vm is shared, so each test leaves it with no daemon, sandbox or state.
var vm machine

func TestMain(m *testing.M) {
	flag.Parse()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if *image == "" {
		return errors.New("these tests need an emulated machine: run them with `make test-vm`")
	}
	if vm.dir, err = os.MkdirTemp("", "sluice-vm-"); err != nil {
		return err
	}
	defer os.RemoveAll(vm.dir)
	if output, err := exec.Command("cp", "--sparse=always", filepath.Join(*image, "disk"), vm.dir).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the disk: %w: %s", err, output)
	}
	defer vm.powerOff()
	if err := vm.boot(); err != nil {
		return err
	}
	reply, err := vm.run(`tar -xzf /payload/sluice.tar.gz -C /usr/local --strip-components=1
		systemctl daemon-reload
		echo "$(sluice version) on Linux $(uname -rm), $(stat -f -c %T /sys/fs/cgroup), $(systemctl --version | sed -n 1p)"`)
	if err != nil || reply.Code != 0 {
		return errors.Join(err, fmt.Errorf("install the archive: %s", reply.Stderr))
	}
	fmt.Print(reply.Stdout)
	if m.Run() != 0 {
		return errors.New("tests failed in the emulated machine")
	}
	return nil
}

func (m *machine) boot() error {
	socket, console := filepath.Join(m.dir, "agent"), filepath.Join(m.dir, "console")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	defer listener.Close()
	program, board, cpu, tty := "qemu-system-x86_64", "q35", "max", "ttyS0"
	if *arch == "arm64" {
		program, board, cpu, tty = "qemu-system-aarch64", "virt", "cortex-a72", "ttyAMA0"
	}
	m.qemu = exec.Command(program, "-nodefaults", "-display", "none", "-no-reboot", "-nic", "none",
		"-machine", board, "-accel", "tcg,thread=multi", "-cpu", cpu, "-smp", "2", "-m", "4G",
		"-kernel", filepath.Join(*image, "kernel"),
		"-append", "root=/dev/nvme0n1 rootwait rw quiet panic=-1 mitigations=off console="+tty,
		"-serial", "file:"+console, "-device", "nvme,serial=disks",
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+filepath.Join(m.dir, "disk"), "-device", "nvme-ns,drive=root,nsid=1",
		"-drive", "if=none,id=payload,format=raw,file="+*payload, "-device", "nvme-ns,drive=payload,nsid=2",
		"-chardev", "socket,id=agent,path="+socket, "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent")
	m.qemu.Stderr, m.qemu.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := m.qemu.Start(); err != nil {
		return err
	}
	m.ended = make(chan struct{})
	go func(qemu *exec.Cmd, ended chan struct{}) {
		_ = qemu.Wait() // It has said why on standard error.
		listener.Close()
		close(ended)
	}(m.qemu, m.ended)

	port, err := listener.Accept()
	if err == nil {
		_ = port.SetReadDeadline(time.Now().Add(patience))
		_, err = port.Read(make([]byte, 1))
	}
	if err != nil {
		printed, _ := os.ReadFile(console)
		return fmt.Errorf("the machine did not boot: %w; its console has:\n%s", err, printed)
	}
	m.agent = rpc.NewClient(port)
	return port.SetReadDeadline(time.Time{})
}

// cutPower loses all that the machine has not written to its disk, and boots it again.
func (m *machine) cutPower() error {
	m.powerOff()
	m.agent.Close()
	return m.boot()
}

func (m *machine) powerOff() {
	if m.ended != nil {
		_ = m.qemu.Process.Kill() // It may have ended by itself.
		<-m.ended
	}
}

func (m *machine) run(script string) (protocol.Reply, error) {
	var reply protocol.Reply
	select {
	case call := <-m.agent.Go(protocol.Run, protocol.Request{Script: script, Timeout: patience}, &reply, nil).Done:
		return reply, call.Error
	case <-time.After(patience + time.Minute):
		return protocol.Reply{}, errors.New("the machine does not answer")
	}
}
