package worker

import (
	"fmt"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A sandbox that cannot start a thread crashes, and so does the worker. So a share of the machine's process numbers, and of
	// the worker's descriptors, is left to the actors that run already.
	reserveShare = 16
	// descriptorsEach is what the worker holds for an actor that has no connection.
	descriptorsEach = 17
	// shortageMemory is how long nothing is made ahead of time after a shortage. Otherwise the warm pool would fill the room
	// that its removal has made, again and again.
	shortageMemory = time.Minute
)

// checkCapacity says why the machine has no room for a sandbox beside these. A figure that cannot be read sets no limit.
func checkCapacity(sandboxes int) error {
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil && uint64(sandboxes+1)*descriptorsEach > files.Cur-files.Cur/reserveShare {
		return fmt.Errorf("the worker's limit of %d open files allows no more than its %d actors: suspend some, or raise the limit", files.Cur, sandboxes)
	}
	var load float64
	var runnable, tasks uint64
	text, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/%d", &load, &load, &load, &runnable, &tasks)
	if limit := min(kernelLimit("pid_max"), kernelLimit("threads-max")); tasks > limit-limit/reserveShare {
		return fmt.Errorf("the machine has %d of the %d threads that it allows: suspend some actors, or raise the sysctls kernel.pid_max and kernel.threads-max", tasks, limit)
	}
	return nil
}

func kernelLimit(name string) uint64 {
	limit := uint64(math.MaxUint64)
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	_, _ = fmt.Sscan(string(text), &limit)
	return limit
}
