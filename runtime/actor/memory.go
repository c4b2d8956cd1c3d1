package actor

import (
	"os"
	"strconv"
	"strings"
)

// Memory is low once less than a tenth is available, and until more than this is again.
const (
	lowMemory    = 0.10
	enoughMemory = 0.15
)

// availableMemory is the share of the machine's memory, or of its container's limit if that share is smaller, that
// would be free with some more bytes taken.
func availableMemory(taking int64) float64 {
	share := 1.0
	if total := figure("/proc/meminfo", "MemTotal:"); total > 0 {
		share = (figure("/proc/meminfo", "MemAvailable:") - float64(taking>>10)) / total
	}
	for _, cgroup := range []struct{ dir, limit, usage, reclaimable string }{
		{"/sys/fs/cgroup/", "memory.max", "memory.current", "inactive_file"},
		{"/sys/fs/cgroup/memory/", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"},
	} {
		if limit := figure(cgroup.dir+cgroup.limit, ""); limit > 0 {
			used := figure(cgroup.dir+cgroup.usage, "") - figure(cgroup.dir+"memory.stat", cgroup.reclaimable+" ")
			share = min(share, 1-(used+float64(taking))/limit)
		}
	}
	return share
}

// figure reads the number after the label that begins a line of a kernel file. It is 0 where there is none.
func figure(path, label string) float64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			value, _ := strconv.ParseFloat(number, 64)
			return value
		}
	}
	return 0
}
