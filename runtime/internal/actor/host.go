// Package actor owns an actor's lifecycle: Run, Restore, Checkpoint and Terminate, and the diagnosis of a failed start.
package actor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/snapshot"
)

// Host is what the actors of one process share.
type Host struct {
	// Dir holds a directory for each sandbox. Several processes may share it.
	Dir string
	// Exclusive says that no other process does, which lets the sandboxes have a parent cgroup.
	Exclusive bool
	Runsc     *runsc.Binary
	// Builds, unless nil, has Runsc and the earlier builds that snapshots and adopted sandboxes need.
	Builds  *runsc.Library
	Images  *image.Store
	Gateway *gateway.Gateway
	// TrustDir is a bundle directory from the trust package.
	TrustDir string
	// Snapshots is needed for Checkpoint, Restore and artifacts. It is on the same file system as Dir.
	Snapshots *snapshot.Store
	// Workspaces, unless nil, has the files of every actor but a job. Without it, files end with their sandbox.
	Workspaces *workspace.Store
	// InsecureRegistries may serve artifacts over plain HTTP.
	InsecureRegistries []string
	Logger             *slog.Logger

	group    *runsc.Group
	warmPool *warmPool
	restores startSemaphore
	// found are the sandboxes that wait for Adopt.
	found     []foundSandbox
	teardowns teardowns
	// transient counts the sandboxes that are being disposed of or made ahead of time.
	transient atomic.Int32

	artifactFailures artifact.Failures
}

// Open makes the host's directory. Of the sandboxes in it whose process has ended, it keeps those with a Tenancy
// for Adopt, and destroys the rest.
func (h *Host) Open() error {
	if !filepath.IsAbs(h.Dir) || strings.ContainsAny(h.Dir, ",:=") {
		return fmt.Errorf("gVisor cannot keep files in %q: choose a state directory whose path has no comma, colon or equals sign", h.Dir)
	}
	if err := os.MkdirAll(h.Dir, 0o700); err != nil {
		return fmt.Errorf("make the sandboxes' directory: %w", err)
	}
	if h.Exclusive {
		// The next process must find the same cgroup, by whichever path it reaches the directory.
		var dir unix.Stat_t
		if err := unix.Stat(h.Dir, &dir); err != nil {
			return fmt.Errorf("identify %s: %w", h.Dir, err)
		}
		sum := sha256.Sum256(fmt.Append(nil, dir.Dev, dir.Ino))
		h.group = &runsc.Group{Name: "sluice-" + hex.EncodeToString(sum[:idBytes])}
	}
	h.warmPool, h.restores = newWarmPool(h), newStartSemaphore()
	h.teardowns.open, h.teardowns.stop = context.WithCancel(context.Background())
	orphans, err := claimOrphans(h.Dir)
	for _, orphan := range orphans {
		if found := orphan.readRecord(); found != nil {
			h.found = append(h.found, foundSandbox{orphan, found})
		} else {
			h.Logger.Warn("destroying a sandbox that a dead process left", "sandbox", orphan.id)
			h.destroyOrphan(orphan)
		}
	}
	return err
}

// Close removes what was made ahead of time, and waits for the teardowns that nobody else waits for.
func (h *Host) Close() {
	h.warmPool.close()
	h.teardowns.close()
	if h.Workspaces != nil {
		h.Workspaces.Close()
	}
}

// AwaitTransient waits, for a few seconds at most, until no sandbox is being made ahead of time or torn down. Those hold their images.
func (h *Host) AwaitTransient() {
	for deadline := time.Now().Add(5 * time.Second); h.transient.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (h *Host) removeSandboxDir(dir *sandboxDir) error {
	if h.Snapshots != nil {
		if err := h.Snapshots.ReleaseArtifacts(dir.path); err != nil {
			return err
		}
	}
	return dir.remove()
}
