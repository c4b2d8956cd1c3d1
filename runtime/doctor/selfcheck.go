package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/internal/unixsock"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/runtime/machine"
	"github.com/sluice-dev/sluice/snapshot"
)

// selfCheck does in the state directory what the daemon does: it serves a socket, and boots, probes, suspends and
// restores an actor, which runs this program. That tries namespaces, NAT, loop devices, overlayfs, cgroups and gVisor.
func selfCheck(ctx context.Context, config machine.Config, static bool) (err error) {
	config.Gateway.Logger = slog.New(slog.DiscardHandler)
	m, err := machine.Prepare(config)
	if err != nil {
		return err
	}
	host, err := m.NewHost(statedir.SelfCheck)
	if err != nil {
		return err
	}
	var steps undo.Stack
	defer func() { err = errors.Join(err, steps.Run()) }()

	// Checks run one at a time, so that each can remove what a killed one left.
	lock, err := os.Open(string(m.StateDir))
	if err != nil {
		return err
	}
	steps.Push(lock.Close)
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", m.StateDir, err)
	}
	if err := host.Open(); err != nil {
		return err
	}
	scratch := filepath.Join(host.Dir, "scratch")
	steps.Push(func() error {
		host.Close()
		return errors.Join(os.RemoveAll(scratch), os.Remove(host.Dir))
	})
	image := filepath.Join(scratch, "image")
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(image, 0o700), copySelf(filepath.Join(image, "sluice"))); err != nil {
		return err
	}
	if host.Snapshots, err = snapshot.Open(filepath.Join(scratch, statedir.Snapshots)); err != nil {
		return err
	}
	if host.Workspaces, err = workspace.Open(filepath.Join(scratch, statedir.Workspaces), host.Snapshots, host.Logger); err != nil {
		return err
	}
	if err := trySocket(ctx, filepath.Join(scratch, statedir.ControlSocket)); err != nil {
		return err
	}
	return tryActor(ctx, host, "dir:"+image, static)
}

func copySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, self)
	return errors.Join(err, file.Close())
}

func trySocket(ctx context.Context, path string) error {
	listener, err := unixsock.Listen(path)
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := unixsock.Dial(ctx, path)
	if err != nil {
		return err
	}
	return conn.Close()
}

func tryActor(ctx context.Context, host *actor.Host, image string, static bool) (err error) {
	booted, restored := host.NewActor(actor.Options{}), host.NewActor(actor.Options{})
	defer func() { err = errors.Join(err, booted.Terminate(), restored.Terminate()) }()
	err = booted.Run(ctx, actor.Workload{Containers: []actor.Container{{
		Name: "doctor", Image: image, Command: []string{"/sluice", "doctor", "idle"},
		Readyz: &readyz.Probe{Exec: []string{"/sluice", "version"}},
	}}})
	// A program that is not static cannot start in an image of itself alone, but gVisor has booted by then.
	if failure, ok := errors.AsType[*actor.Failure](err); ok && failure.Reason == actor.ContainerExited && !static {
		return nil
	}
	if err != nil {
		return fmt.Errorf("start: %w", err)
	}
	if _, err := booted.Checkpoint(ctx, "doctor", actor.CheckpointOptions{}); err != nil {
		return fmt.Errorf("suspend: %w", err)
	}
	if err := restored.Restore(ctx, "doctor"); err != nil {
		return fmt.Errorf("restore: %w", err)
	}
	return nil
}
