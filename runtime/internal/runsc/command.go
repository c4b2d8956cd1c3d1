package runsc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// DefaultTimeout is the time after which a call of runsc is killed.
const DefaultTimeout = time.Minute

// Timeout is how long one call to the sandbox may take.
func (s *Sandbox) Timeout() time.Duration { return cmp.Or(s.binary.Timeout, DefaultTimeout) }

// imageDeadline is for the calls that move an actor's memory.
func (s *Sandbox) imageDeadline() time.Duration { return 10 * s.Timeout() }

// Stdio is a process's standard streams. A nil one is the null device.
type Stdio struct {
	In, Out, Err *os.File
}

// invocation is one run of runsc. It reports errors through a log file, because its standard streams become those of
// the container.
type invocation struct {
	*exec.Cmd
	log string
}

func (s *Sandbox) invoke(ctx context.Context, stdio Stdio, args ...string) invocation {
	log := s.scratchFile("log")
	global := []string{"--root=" + s.stateDir(), "--log=" + log, "--log-format=json"}
	cmd := exec.CommandContext(ctx, s.binary.program(), slices.Concat(global, args)...)
	// Nothing of the caller's environment, which may hold keys, is of use to runsc.
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	// Ctrl-C is for the caller alone, which then tears down in order. A call ends with its caller, or it could go on
	// to make a sandbox after the next process had swept for orphans.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if stdio.In != nil {
		cmd.Stdin = stdio.In
	}
	if stdio.Out != nil {
		cmd.Stdout = stdio.Out
	}
	if stdio.Err != nil {
		cmd.Stderr = stdio.Err
	}
	return invocation{Cmd: cmd, log: log}
}

// run runs runsc to its end. It takes no context: runsc cleans up after its own failures, but not after a kill.
func (s *Sandbox) run(deadline time.Duration, stdio Stdio, args ...string) error {
	return s.runUntil(context.Background(), deadline, stdio, args...)
}

func (s *Sandbox) runUntil(ctx context.Context, deadline time.Duration, stdio Stdio, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	call := s.invoke(ctx, stdio, args...)
	err := startWithin(s.subtree, call.Cmd)
	if err == nil {
		err = call.Wait()
	}
	reported := call.finish()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("runsc was killed after hanging for %s", deadline)
	case reported != nil:
		return reported
	}
	return fmt.Errorf("runsc: %w", err)
}

// finish removes the log and returns the last error in it, if any.
func (c invocation) finish() error {
	file, err := os.Open(c.log)
	if err != nil {
		return nil // No log means that runsc reported nothing.
	}
	defer os.Remove(c.log)
	defer file.Close()
	var reported error
	for entries := json.NewDecoder(file); ; {
		var entry struct{ Msg, Level string }
		if entries.Decode(&entry) != nil {
			return reported
		}
		if entry.Level == "error" {
			// Some of gVisor's errors end in its stack, which tells a user nothing.
			message, _, _ := strings.Cut(entry.Msg, ":\ngoroutine ")
			reported = errors.New(plain(strings.TrimSpace(message)))
		}
	}
}

// brokenCall matches runsc's account of a call that the end of the sandbox cut short, and rpcName that of any call.
var (
	brokenCall = regexp.MustCompile(`(urpc method "[^"]*" failed: (EOF|unexpected EOF|.*(reset by peer|broken pipe))|connecting to control server.*)$`)
	rpcName    = regexp.MustCompile(`urpc method "[^"]*" failed: `)
)

// errStopped stands for any failure of the connection to gVisor.
var errStopped = errors.New("the sandbox has stopped")

// plain takes the details of gVisor's own protocol out of a message.
func plain(message string) string {
	if brokenCall.MatchString(message) {
		return errStopped.Error()
	}
	return rpcName.ReplaceAllString(message, "")
}
