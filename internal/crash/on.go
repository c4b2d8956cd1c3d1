//go:build crashpoints

package crash

import (
	"os"
	"syscall"
)

var file = os.Getenv(FileVariable)

// At kills the process if the file names this point.
func At(point Point) {
	if file == "" {
		return
	}
	if wanted, _ := os.ReadFile(file); Point(wanted) == point {
		_ = os.Remove(file) // A test that still finds it reports the point as missed.
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
