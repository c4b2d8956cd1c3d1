// Package doctor finds out whether this machine can run sandboxes, by running one.
package doctor

import (
	"context"
	"debug/elf"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/runtime/machine"
)

// Finding is the outcome of one check.
type Finding struct {
	Subject string
	// Detail describes what was found, if Err is nil.
	Detail string
	Err    error
	// Needed means that Err rules out running sandboxes.
	Needed bool
}

// Check reports each finding as it is made, and returns whether sandboxes can run. The sandbox that it tries runs this
// program, which must have the commands `doctor idle` and `version`.
func Check(ctx context.Context, config machine.Config, report func(Finding)) (usable bool) {
	usable = true
	need := func(subject, detail string, err error) {
		usable = usable && err == nil
		report(Finding{Subject: subject, Detail: detail, Err: err, Needed: true})
	}
	need("root", "yes", machine.CheckRoot())
	release, err := checkKernel()
	need("kernel", release, err)
	found, err := checkRunsc(config.RunscPath)
	need("runsc", found, err)
	need("mke2fs", "installed", volume.Check())
	if usable {
		begun := time.Now()
		err := selfCheck(ctx, config, isStatic())
		need("sandbox", fmt.Sprintf("made and removed one under %s in %d ms", config.StateDir, time.Since(begun).Milliseconds()), err)
	}
	return usable
}

func checkKernel() (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", err
	}
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 8) {
		return "", fmt.Errorf("this is Linux %s: upgrade to 5.8 or later", release)
	}
	return "Linux " + release, nil
}

func checkRunsc(path string) (string, error) {
	binary, err := runsc.Find(path)
	if err != nil {
		return "", err
	}
	build, err := binary.Build()
	return build.Version + " at " + binary.Path(), err
}

// isStatic reports whether this program can run in an image of itself alone.
func isStatic() bool {
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return false
	}
	defer program.Close()
	return !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
