package runsc

import (
	"os"
	"strconv"
	"sync"
)

// The kernel does not count a workload's memory in the size of gVisor's process. When a container, a slice or the machine
// runs out of memory, this process would so often look the largest, and in a container its death ends every sandbox.

const (
	// oomHeadStart is in thousandths of the memory that ran out.
	oomHeadStart = 500
	// leastOOMScore is the least with which a process can still be killed.
	leastOOMScore = -999
)

// lowerOwnOOMScore returns the adjustment that this process was started with.
var lowerOwnOOMScore = sync.OnceValue(func() int64 {
	inherited, _ := readFigure("/proc/self/oom_score_adj", "")
	if inherited > leastOOMScore {
		setOOMScore(os.Getpid(), max(inherited-oomHeadStart, leastOOMScore))
	}
	return inherited
})

// setOOMScore does what it can: lowering a score takes CAP_SYS_RESOURCE, which sandboxes do not need.
func setOOMScore(pid int, adjustment int64) {
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", strconv.AppendInt(nil, adjustment, 10), 0)
}
