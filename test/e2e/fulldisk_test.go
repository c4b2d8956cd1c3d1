package e2e_test

import (
	"crypto/rand"
	"encoding/hex"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const noSpace = "no space left"

// onSmallDisk has a1 running with a count of 2, on a previous snapshot in which it is 1.
func onSmallDisk(t *testing.T) (*rig.Rig, *rig.Daemon, *disk.Disk) {
	r := parallel(t)
	small := disk.Mount(t, r.StateDir, 384<<20)
	// The rig's own check comes after the unmount.
	t.Cleanup(func() { r.AssertNoLeaks() })
	d := r.Serve(noRestoreCache...)
	r.Apply(rig.Template("coder", `-ballast, "8"`, "spares: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.State("a1", "/count")
	r.Must("suspend", "a1")
	d.State("a1", "/count")
	return r, d, small
}

func TestASuspendOnAFullDiskLeavesTheActorAndItsSnapshot(t *testing.T) {
	r, d, small := onSmallDisk(t)
	previous := snapshotOf(r, "actor/a1")
	before, manifest := filesIn(t, previous), manifestIn(t, previous)
	ballastOf(t, d, "a1", 8)

	// There is room for nothing, for part of the checkpoint, and for the checkpoint but not its difference.
	for i, room := range []int64{0, 1 << 20, manifest.Size() + 4<<20} {
		small.Fill(room)
		failed := r.Try("suspend", "a1")
		assert.Contains(t, failed.Stderr, noSpace, room)
		assert.Contains(t, failed.Stderr, "still running", room)
		assert.Equal(t, "SuspendFailed", r.Status("actor/a1").Condition("Suspended").Reason)
		assert.Equal(t, 3+i, d.State("a1", "/count").Count)
		assert.Equal(t, before, filesIn(t, snapshotOf(r, "actor/a1")))
		assert.Empty(t, filesIn(t, filepath.Join(r.StateDir, "snapshots", ".staging")))
	}
	small.Free()
	r.Must("suspend", "a1")

	small.Fill(1 << 20)
	assert.Contains(t, r.Try("resume", "a1").Stderr, noSpace)
	small.Free()
	r.Must("resume", "a1")
	assert.Equal(t, 6, d.State("a1", "/count").Count)
}

func TestTheRestoreCacheGivesWayToASuspendThatFillsTheDisk(t *testing.T) {
	r := parallel(t)
	small := disk.Mount(t, r.StateDir, 320<<20)
	t.Cleanup(func() { r.AssertNoLeaks() })
	d := r.Serve()
	r.Apply(rig.Template("coder", `-ballast, "48"`, "spares: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	r.Must("create", "cached", "--from", "sandboxtemplate/coder")
	r.Must("suspend", "cached")
	d.State("a1", "/count")

	// That is more than the cache keeps free, and less than a checkpoint.
	small.Fill(36 << 20)
	r.Must("suspend", "a1")
	small.Free()
	assert.Equal(t, 2, d.State("a1", "/count").Count)
}

func TestAPullOnAFullDiskIsNamedAndRetried(t *testing.T) {
	r, d, small := onSmallDisk(t)
	noise := make([]byte, 4<<20)
	_, _ = rand.Read(noise)
	images := registry.Start(t, registry.Options{Options: r.TLS("127.0.0.1")})
	images.Push(t, "big:1", workloadImage(t, "", ociimage.File{Name: "noise", Content: hex.EncodeToString(noise)}))

	small.Fill(2 << 20)
	r.Apply(withImage(rig.Template("big", ""), images.Host+"/big:1"))
	assert.Contains(t, r.AwaitReason("sandboxtemplate/big", "ImagePullFailed").Condition("Ready").Message, noSpace)
	assert.Equal(t, 3, d.State("a1", "/count").Count)
	small.Free()
	r.Await("sandboxtemplate/big", "Ready")
	r.Must("create", "b1", "--from", "sandboxtemplate/big")
}

func TestAWriteToTheStoreOnAFullDiskIsRefusedWhole(t *testing.T) {
	r, d, small := onSmallDisk(t)
	r.Must("create", "spare", "--from", "sandboxtemplate/coder", "--suspended")
	file := r.File("large.yaml", rig.Manifest(rig.Policy("small", "https://a.test"), rig.Secret("large", "key: "+strings.Repeat("a", 512<<10))))

	small.Fill(0)
	refused := r.Try("apply", "-f", file)
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Stderr, "write to the store")
	assert.Contains(t, refused.Stderr, noSpace)
	assert.Empty(t, r.Must("get", "egresspolicies", "-o", "name"))
	assert.Equal(t, 3, d.State("a1", "/count").Count)
	r.Must("delete", "--wait", "actor/spare")

	small.Free()
	r.Must("apply", "-f", file)
	_, _, _ = d.Send("a1", "/exit?code=1")
	r.AwaitReason("actor/a1", "ContainerExited")
	require.Zero(t, d.Stop(interrupt).Code)
	d = r.Serve()
	r.Must("get", "secret/large")
	r.Must("resume", "a1")
	assert.Equal(t, 2, d.State("a1", "/count").Count, "the previous snapshot")
}
