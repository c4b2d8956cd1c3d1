//go:build vm

package vm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

// shutDown has systemd stop every unit as it does before a reboot, in the same order, but leaves the machine and the agent
// on. That saves a boot.
const shutDown = `cd /run/systemd/system; mkdir -p agent.service.d
	printf '[Unit]\nDefaultDependencies=no\n' >agent.service.d/stay.conf
	printf '[Unit]\nDefaultDependencies=no\nRequires=shutdown.target umount.target\nAfter=shutdown.target umount.target\n' >halfway.target
	systemctl daemon-reload
	systemctl start halfway.target`

// holdWrites keeps the kernel from writing anything to the disk unasked, which would hide a missing sync.
const holdWrites = "sysctl -q vm.dirty_writeback_centisecs=0 vm.dirty_background_ratio=60 vm.dirty_ratio=70\n"

func TestActorsKeepTheirMemoryThroughAShutdownAndTheirFilesThroughAPowerCut(t *testing.T) {
	g := use(t)
	t.Cleanup(func() { g.sh("systemctl disable sluice; rm -f /unsynced") })
	g.sh("systemctl enable sluice\nsync\n" + holdWrites + "systemctl start sluice\n" + template() + create("a1"))
	assert.Equal(t, 1, g.count("a1"))
	const size = 64 << 10
	old, later := workDir+"/old", workDir+"/later"
	g.change("a1", filetree.Change{Action: filetree.Mkdir, Path: workDir}, filetree.Change{Action: filetree.Write, Path: old, Seed: 1, Size: size})
	oldContent := filetree.Bytes(1, size)
	atShutdown := listing(fileLine(old, oldContent))

	g.sh(shutDown)
	g.await("the scope has gone", `[ -z "$(find /sys/fs/cgroup -name 'sluice-*')" ]`)
	g.sh("systemctl start dbus sluice")
	assert.Equal(t, 2, g.count("a1"))

	g.sh(create("a2"))
	assert.Equal(t, 1, g.count("a2"))
	note := g.writeNote("a2")
	g.sh("sluice suspend a2")

	g.change("a1",
		filetree.Change{Action: filetree.Write, Path: later + ".new", Seed: 2, Size: size},
		filetree.Change{Action: filetree.Sync, Path: later + ".new"},
		filetree.Change{Action: filetree.Rename, Path: later, From: later + ".new"},
		filetree.Change{Action: filetree.Sync, Path: later},
		filetree.Change{Action: filetree.Sync, Path: old},
		// This comes last, since it allocates nothing, and so no later commit of a journal may carry it along.
		filetree.Change{Action: filetree.Write, Path: old, Seed: 3, Offset: 5000, Size: 9000},
		filetree.Change{Action: filetree.SyncData, Path: old})
	copy(oldContent[5000:], filetree.Bytes(3, 9000))
	g.sh("echo lost >/unsynced")
	require.NoError(t, vm.cutPower())
	require.NotZero(t, g.try("test -s /unsynced").Code, "the power cut must lose what was not synced")

	g.await("the daemon has started", "systemctl is-active sluice")
	g.sh("sluice wait actor/a1 --for MemoryRestored=False --timeout 5m")
	assert.Equal(t, listing(fileLine(later, filetree.Bytes(2, size)), fileLine(old, oldContent)), g.list("a1"))
	assert.Equal(t, 1, g.count("a1"))
	assert.Regexp(t, `WorkerLost=True +FilesKept`, g.sh("sluice describe actor/a1"))

	assert.Equal(t, 2, g.count("a2"))
	assert.Equal(t, note, g.list("a2"))

	kept := g.sh("sluice get checkpoints -o name")
	require.Regexp(t, `^checkpoint/a1-auto-\w+$`, kept)
	g.sh("sluice revert a1 " + kept)
	assert.Equal(t, 2, g.count("a1"), "it had counted to 1 at the shutdown")
	assert.Equal(t, atShutdown, g.list("a1"))
}
