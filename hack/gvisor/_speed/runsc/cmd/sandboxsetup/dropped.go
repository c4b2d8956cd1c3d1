package sandboxsetup

import (
	"github.com/moby/sys/capability"
	"golang.org/x/sys/unix"
)

// isDropped asks one thread. All have the bounding set that the process started with, until Apply changes it for all.
func isDropped(c capability.Cap) bool {
	held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(c), 0, 0, 0)
	return err == nil && held == 0
}
