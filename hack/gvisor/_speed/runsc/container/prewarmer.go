package container

import (
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

// throughPrewarmer has the prewarmer start a command's program, which it expects as descriptor 3.
func throughPrewarmer(cmd *exec.Cmd) (program *os.File, err error) {
	if program, err = os.OpenFile(cmd.Path, unix.O_PATH, 0); err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{program}
	if cmd.Path, err = gvisorbinaries.GvisorSentryPrewarmer.Path(); err != nil {
		program.Close()
	}
	return program, err
}
