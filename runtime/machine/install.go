package machine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/hack"
)

// InstallRunsc builds runsc and gvisor-bin/ in dir, from the gVisor version that Sluice is made for. log gets the build's output.
func InstallRunsc(ctx context.Context, dir string, log io.Writer) error {
	const elsewhere = "name another directory, as in `sluice install-runsc DIR`"
	for _, tool := range []string{"go", cmp.Or(os.Getenv("CC"), "gcc"), "bash"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("building runsc needs %s on PATH: install it, and leave out sudo, which resets PATH", tool)
		}
	}
	if err := cmp.Or(os.MkdirAll(dir, 0o755), unix.Access(dir, unix.W_OK)); err != nil {
		return fmt.Errorf("cannot write to %s (%w): %s", dir, err, elsewhere)
	}
	present := filepath.Join(dir, "runsc")
	if _, err := os.Lstat(present); err == nil {
		if banner, _ := exec.CommandContext(ctx, present, "--version").Output(); !strings.HasPrefix(string(banner), "runsc version sluice-") {
			return fmt.Errorf("%s is not Sluice's, and something else may be using it: remove it, or %s", present, elsewhere)
		}
	}

	scripts, err := os.MkdirTemp("", "sluice-runsc-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scripts)
	if err := os.CopyFS(scripts, hack.Scripts); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "bash", filepath.Join(scripts, hack.RunscBuilder), dir)
	build.Dir, build.Stdout, build.Stderr = scripts, log, log
	if err := build.Run(); err != nil {
		return fmt.Errorf("build runsc: %w", err)
	}
	return nil
}
