// Package runsc drives gVisor: it starts, restores, checkpoints and destroys sandboxes, and runs processes in them.
//
// Starting a sandbox makes the calling process a child subreaper. A sandbox runs detached, and being its parent is the
// only way to learn the exit code of a container that ends before anyone could ask.
package runsc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const remedy = "run `sluice install-runsc`, which builds it with Go and gcc and puts it beside sluice, " +
	"or give --runsc the bin/runsc that `make build` makes"

// sidecarDir is beside runsc, and holds the programs that it starts.
const sidecarDir = "gvisor-bin"

// Binary is an installed runsc.
type Binary struct {
	// Timeout, if set before the first sandbox is made, takes the place of DefaultTimeout.
	Timeout time.Duration

	path  string
	build func() (Build, error)
	// kept is where a Library has a copy, and installed is the file at path when that was opened.
	kept      string
	installed os.FileInfo
}

// Build is what a snapshot depends on.
type Build struct {
	Version     string
	CPUFeatures []string
}

// Find returns the runsc at path or, if that is empty, the one beside this program or on PATH.
func Find(path string) (*Binary, error) {
	candidates := []string{path}
	if path == "" {
		candidates = []string{"runsc"}
		if self, err := os.Executable(); err == nil {
			candidates = slices.Insert(candidates, 0, filepath.Join(filepath.Dir(self), "runsc"))
		}
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil || errors.Is(err, exec.ErrDot) {
			return open(found)
		}
	}
	if path != "" {
		return nil, fmt.Errorf("runsc is not an executable file at %s: %s", path, remedy)
	}
	return nil, fmt.Errorf("runsc is neither beside sluice nor on PATH: %s", remedy)
}

func open(path string) (*Binary, error) {
	path, err := filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, fmt.Errorf("locate runsc: %w", err)
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(path), sidecarDir, "gvisor_sentry")); err != nil {
		return nil, fmt.Errorf("%s has no gvisor-bin/gvisor_sentry beside it, so it is too old or incomplete: %s", path, remedy)
	}
	b := &Binary{path: path}
	b.build = sync.OnceValues(b.askBuild)
	return b, nil
}

// Path is the binary's absolute path.
func (b *Binary) Path() string { return b.path }

// Build returns the binary's version and the CPU features that it finds. It asks once.
func (b *Binary) Build() (Build, error) { return b.build() }

func (b *Binary) askBuild() (Build, error) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(b.Timeout, DefaultTimeout))
	defer cancel()
	banner, err := exec.CommandContext(ctx, b.path, "--version").Output()
	if err != nil {
		return Build{}, fmt.Errorf("%s --version: %w: %s", b.path, err, remedy)
	}
	line, _, _ := strings.Cut(string(banner), "\n")
	version := strings.TrimPrefix(line, "runsc version ")
	if version == "VERSION_MISSING" {
		return Build{}, fmt.Errorf("%s has no version stamp, so its snapshots cannot be told from another build's: %s", b.path, remedy)
	}
	list, err := exec.CommandContext(ctx, b.path, "cpu-features").Output()
	if err != nil {
		return Build{}, fmt.Errorf("%s cpu-features: %w", b.path, err)
	}
	features := strings.Split(strings.TrimSpace(string(list)), ",")
	slices.Sort(features)
	return Build{Version: version, CPUFeatures: features}, nil
}
