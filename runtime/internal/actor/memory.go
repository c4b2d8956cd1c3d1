package actor

import (
	"os"
	"strconv"
	"strings"

	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

// Memory is low once less than a tenth is available, and until more than this is again.
const (
	lowMemory    = 0.10
	enoughMemory = 0.15
)

// availableMemory is the share of the machine's memory, or of its container's or slice's limit if that share is
// smaller, that would be free with some more bytes taken.
func availableMemory(taking int64) float64 {
	share := 1.0
	if total := figure("/proc/meminfo", "MemTotal:"); total > 0 {
		share = (figure("/proc/meminfo", "MemAvailable:") - float64(taking>>10)) / total
	}
	for _, dir := range runsc.EnclosingCgroups("memory") {
		for _, names := range []struct{ limit, usage, reclaimable string }{
			{"memory.max", "memory.current", "inactive_file"},
			{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"},
		} {
			if limit := figure(dir+"/"+names.limit, ""); limit > 0 {
				used := figure(dir+"/"+names.usage, "") - figure(dir+"/memory.stat", names.reclaimable+" ")
				share = min(share, 1-(used+float64(taking))/limit)
			}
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
