//go:build vm

package vm

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheShippedUnitStartsAndActorsLiveThroughARestart(t *testing.T) {
	g := use(t)
	g.sh("systemctl start sluice\n" + template() + create("a1"))
	assert.Equal(t, 1, g.count("a1"))
	before := g.sandbox()

	g.sh("systemctl restart sluice")
	assert.Equal(t, 2, g.count("a1"))
	assert.Equal(t, before, g.sandbox(), "it is the same process")

	crashed := g.sh("systemctl show -P MainPID sluice")
	g.sh("kill -KILL " + crashed)
	g.await("systemd has started the daemon again", "[ $(systemctl show -P MainPID sluice) != "+crashed+" ] && systemctl is-active sluice")
	assert.Equal(t, 3, g.count("a1"))
	assert.Equal(t, before, g.sandbox())

	g.sh(create("a2"))
	assert.Equal(t, 1, g.count("a2"))
	assert.Equal(t, "1", g.sh("systemctl list-units --no-legend 'sluice-*.scope' | wc -l"), "the new daemon has joined the old scope")
}

func TestTheDaemonGoesOnAfterItsScopeIsStopped(t *testing.T) {
	g := use(t)
	g.sh("systemctl start sluice\n" + template() + create("a1") + "sluice suspend a1\nsystemctl stop 'sluice-*.scope'")
	assert.Equal(t, 1, g.count("a1"))
}

func TestTheUnitAdoptsTheActorsOfTheLastRelease(t *testing.T) {
	g := use(t)
	g.sh("systemd-run --unit old -p Type=notify -p KillMode=process -p Delegate=yes /payload/release/sluice serve")
	g.sh("PATH=/payload/release:$PATH\n" + template("resources: {limits: {memory: 256Mi, cpu: 1}}") + create("a1"))
	assert.Equal(t, 1, g.count("a1"))
	before := g.sandbox()

	g.sh("systemctl stop old\n" + reload + "systemctl start sluice")
	assert.Equal(t, 2, g.count("a1"))
	assert.Equal(t, before, g.sandbox())

	g.sh("sluice suspend a1")
	assert.Equal(t, 3, g.count("a1"))
	assert.Contains(t, g.sandbox().cgroup, "/sluice.slice/", "a resume moves it into the scope")
}
