package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/hack"
)

func installRunscCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install-runsc [DIR]",
		Short: "Build the runsc that this sluice is made for, as is needed after `go install`",
		Long: `Build runsc and gvisor-bin/ from the gVisor version that this sluice is made for, and put them beside sluice or in
DIR. It needs Go, gcc and bash, and takes about four minutes. Root is needed only if the directory is root's.`,
		Args: arguments(0, 1),
		RunE: func(command *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			dir := filepath.Dir(self)
			if len(args) == 1 {
				if dir, err = filepath.Abs(args[0]); err != nil {
					return err
				}
			}
			if err := installRunsc(command.Context(), dir); err != nil {
				return err
			}
			fmt.Println("installed", filepath.Join(dir, "runsc"))
			if dir != filepath.Dir(self) {
				tell("give run, serve and doctor --runsc " + filepath.Join(dir, "runsc"))
			}
			return nil
		},
	}
}

func installRunsc(ctx context.Context, dir string) error {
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
	build.Dir, build.Stdout, build.Stderr = scripts, os.Stderr, os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("build runsc: %w", err)
	}
	return nil
}
