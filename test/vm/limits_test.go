//go:build vm

package vm

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const reload = "systemctl daemon-reload\nsystemctl daemon-reexec\n"

func TestTheLimitsOfRunHoldAfterAReload(t *testing.T) {
	g := use(t)
	g.background("--memory 384Mi --cpus 0.5")
	s := g.sandbox()
	g.sh(reload)
	g.assertHostLimits(s)
	assert.InDelta(t, 2048, g.number("sluice run "+workload+" -- /forks"), 32)

	g.sh(`curl -sSf 'http://127.0.0.1:8001/fill?mib=16'`)
	g.try(`curl -sS 'http://127.0.0.1:8001/fill?mib=500'`)
	g.await("run says that it ran out of memory", `grep -i 'out of memory' /tmp/run.log`)
}

func TestTheLimitsOfServeHoldAfterAReload(t *testing.T) {
	g := use(t)
	g.sh("systemctl start sluice\n" + template("resources: {limits: {memory: 384Mi, cpu: 500m}}") + create("a1"))
	// A suspend and a resume each lift the limits for a while.
	g.sh("sluice suspend a1\nsluice resume a1\nsystemctl restart sluice")
	s := g.sandbox()
	g.sh(reload)
	g.assertHostLimits(s)
	assert.InDelta(t, 2048, g.number("sluice exec a1 -- /forks"), 32)

	note := g.writeNote("a1")
	g.sh(request("a1", "/fill?mib=16"))
	g.try(request("a1", "/fill?mib=500"))
	g.awaitOutOfMemory("a1")
	g.assertBootsOn("a1", note)
}

// assertHostLimits checks a sandbox with 384 MiB and half a processor.
func (g guest) assertHostLimits(s sandbox) {
	assert.Equal(g, "402653184\n0\n50000 100000\n8192", g.sh("cd "+s.cgroup+"; cat memory.max memory.swap.max cpu.max pids.max"))

	began, stat := g.microseconds(), s.cgroup+"/cpu.stat"
	throttled, used := g.figure(stat, "nr_throttled"), g.figure(stat, "usage_usec")
	// The quota holds for whatever is in the cgroup, so this stands for a gVisor that is busy.
	g.sh("echo $$ >" + s.cgroup + "/cgroup.procs; timeout 5 sh -c 'while :; do :; done' || [ $? = 124 ]")
	used = g.figure(stat, "usage_usec") - used
	assert.Less(g, float64(used), 0.6*float64(g.microseconds()-began))
	assert.Greater(g, g.figure(stat, "nr_throttled"), throttled)

	assert.InDelta(g, 8192, g.number("echo $$ >"+s.cgroup+"/cgroup.procs; exec /payload/image/forks"), 128, "systemd's lower default must not apply")
}

func (g guest) microseconds() int64 { return g.number("date +%s%6N") }

func TestALimitOnTheSliceHoldsForAllActorsTogether(t *testing.T) {
	g := use(t)
	t.Cleanup(func() { g.sh("systemctl set-property sluice.slice MemoryMax=infinity") })
	g.sh("systemctl set-property sluice.slice MemoryMax=500M\nsystemctl start sluice\n" + template() + create("a1"))
	g.try(request("a1", "/fill?mib=800"))
	g.awaitOutOfMemory("a1")
	assert.Equal(t, "0", g.sh("systemctl show -P NRestarts sluice"))
}
