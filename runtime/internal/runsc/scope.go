package runsc

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Sandboxes cannot live in the daemon's own unit: before systemd 254, a unit whose cgroup has children with controllers
// cannot start again. They get a scope beside it. systemd removes a scope that has no process, so a `cat` stays in it for
// as long as this process lives, and after that the sandboxes keep it.

func underSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// scope is the unit that holds a process's sandboxes.
type scope struct {
	unit, slice string
	// before are the units that a shutdown stops first, so that a daemon can suspend its actors.
	before string
}

// scopeFor describes the scope of a process whose cgroup is own.
func scopeFor(name string, own cgroup) scope {
	// The shipped unit may adopt these sandboxes, whoever made them.
	s := scope{slice: "system.slice", before: "sluice.service"}
	for unit := range strings.SplitSeq(string(own), "/") {
		if strings.HasSuffix(unit, ".slice") {
			s.slice = unit
			continue
		}
		if strings.HasSuffix(unit, ".service") || strings.HasSuffix(unit, ".scope") {
			s.before += " " + unit
		}
		// Anything below belongs to that unit, which may be a user's own systemd.
		break
	}
	sum := sha256.Sum256([]byte(name + " " + s.slice + " " + s.before))
	s.unit = fmt.Sprintf("sluice-%x.scope", sum[:8])
	return s
}

// hold starts the scope, or joins the one that an earlier process left, and returns the holder's cgroup.
func (s scope) hold() (held cgroup, err error) {
	// A scope that loses its last process can, for a moment, be neither joined nor started.
	for range 5 {
		if held, err = s.tryHold(); err == nil {
			return held, nil
		}
		time.Sleep(200 * time.Millisecond)
	}
	return "", fmt.Errorf("ask systemd for %s: %w", s.unit, err)
}

func (s scope) tryHold() (cgroup, error) {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	shown, err := exec.CommandContext(ctx, "systemctl", "show", "--property=ControlGroup", "--value", s.unit).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, bytes.TrimSpace(shown))
	}
	if existing, found := strings.CutPrefix(strings.TrimSpace(string(shown)), "/"); found {
		holder, err := startHolder(ctx, "cat")
		if err != nil {
			return "", err
		}
		if err := cgroup(existing).admit(holder.Pid); err != nil {
			return "", errors.Join(err, holder.Kill())
		}
		return cgroupOf(holder.Pid)
	}
	holder, err := startHolder(ctx, "systemd-run", "--quiet", "--scope", "--collect", "--unit="+s.unit, "--slice="+s.slice,
		"--description=Sluice sandboxes", "--property=Delegate=yes", "--property=TasksMax=infinity", "--property=Before="+s.before, "cat")
	if err != nil {
		return "", err
	}
	return cgroupOf(holder.Pid)
}

// startHolder runs a command that becomes `cat`, and waits until it has.
func startHolder(ctx context.Context, name string, args ...string) (*os.Process, error) {
	var complaint bytes.Buffer
	holder := exec.Command(name, args...)
	// Ctrl-C is not for the holder, and neither is an environment that may have keys in it.
	holder.SysProcAttr, holder.Env = &syscall.SysProcAttr{Setsid: true}, []string{"PATH=" + os.Getenv("PATH")}
	holder.Dir, holder.Stderr = "/", &complaint
	input, inputErr := holder.StdinPipe()
	output, outputErr := holder.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = holder.Process.Kill() })()
	_, _ = input.Write([]byte{0}) // A failure shows in the echo.
	if _, err := io.ReadFull(output, make([]byte, 1)); err != nil {
		err = holder.Wait()
		return nil, fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(complaint.Bytes()))
	}
	// Until it ends, waiting for it also keeps its input from the garbage collector.
	go func() { _ = holder.Wait() }()
	return holder.Process, nil
}
