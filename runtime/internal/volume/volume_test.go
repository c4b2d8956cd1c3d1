package volume_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

func open(t *testing.T, path string) (v *volume.Volume, recovered bool) {
	v, err := volume.Open(path, func() error {
		recovered = true
		return nil
	})
	require.NoError(t, err, "run `make test` as root")
	return v, recovered
}

func newFile(t *testing.T, size volume.Size) string {
	t.Parallel()
	var templates volume.Templates
	path := filepath.Join(t.TempDir(), "volume")
	// The second is a copy of the first.
	require.NoError(t, errors.Join(templates.Format(path+"-first", size), templates.Format(path, size)))
	return path
}

func TestAVolumeHasRoomForItsSizeAndStopsAtItsLimits(t *testing.T) {
	v, _ := open(t, newFile(t, volume.Size{Bytes: 32 << 20, Inodes: 1000}))
	defer v.Close()
	require.NoError(t, os.WriteFile(v.Path("all"), make([]byte, 32<<20), 0o600))

	require.NoError(t, v.Limit(8<<20))
	file, err := os.Create(v.Path("all"))
	// The writes are small, since a recent kernel takes or refuses up to 2 MiB of a large one as a whole.
	for written := 0; err == nil && written < 9<<20; written += 32 << 10 {
		_, err = file.Write(make([]byte, 32<<10))
	}
	require.ErrorIs(t, errors.Join(err, file.Close()), unix.ENOSPC)
	used, err := v.Usage()
	require.NoError(t, err)
	assert.InDelta(t, 8<<20, used.Bytes, 128<<10)
	assert.False(t, v.ReadOnly() || v.Failed())

	require.NoError(t, os.Remove(v.Path("all")))
	made := 0
	for ; err == nil && made < 2000; made++ {
		err = os.WriteFile(v.Path(strconv.Itoa(made)), nil, 0o600)
	}
	assert.ErrorIs(t, err, unix.ENOSPC)
	assert.InDelta(t, 1000, made, 50)
}

// remount changes an option of ext4's.
func remount(t *testing.T, v *volume.Volume, option string) {
	dir := t.TempDir()
	require.NoError(t, v.MountAt(dir))
	require.NoError(t, errors.Join(unix.Mount("", dir, "", unix.MS_REMOUNT, option), unix.Unmount(dir, unix.MNT_DETACH)))
}

func TestFreedBlocksThatTheHostStillHoldsHideNoWriteAndAreTrimmed(t *testing.T) {
	path := newFile(t, volume.Size{Bytes: 1 << 30, Inodes: 100})
	v, _ := open(t, path)
	defer v.Close()
	// This stands for discards that ext4 has dropped.
	remount(t, v, "nodiscard")
	held := func() int64 {
		var st unix.Stat_t
		require.NoError(t, unix.Stat(path, &st))
		return st.Blocks * 512
	}
	require.NoError(t, errors.Join(os.WriteFile(v.Path("removed"), make([]byte, 64<<20), 0o600), v.Sync()))
	require.NoError(t, errors.Join(os.Remove(v.Path("removed")), v.Sync()))
	require.Greater(t, held(), int64(64<<20))

	// Any process's sync may write the file out before it is measured.
	assert.Eventually(t, func() bool {
		_ = os.Remove(v.Path("kept")) // The first try has none.
		written := os.WriteFile(v.Path("kept"), bytes.Repeat([]byte("kept"), 1<<20), 0o600)
		used, err := v.Usage()
		return errors.Join(written, err) == nil && used.Unwritten >= 4<<20
	}, time.Minute, 10*time.Millisecond)

	require.NoError(t, errors.Join(v.Sync(), v.Trim()))
	assert.Less(t, held(), int64(16<<20))
	kept, err := os.ReadFile(v.Path("kept"))
	require.NoError(t, err)
	assert.Equal(t, 1<<20, bytes.Count(kept, []byte("kept")))
}

func TestALargeVolumeHasRoomForItsSizeAndTakesLittle(t *testing.T) {
	t.Parallel()
	for _, size := range []int64{129 << 20, 1 << 30, 10 << 30, 1 << 40} {
		path := filepath.Join(t.TempDir(), "volume")
		require.NoError(t, volume.Format(path, volume.Size{Bytes: size, Inodes: min(size>>13, 4<<20)}))
		v, _ := open(t, path)
		var fs unix.Statfs_t
		var st unix.Stat_t
		require.NoError(t, errors.Join(v.Limit(size), unix.Statfs(v.Path("."), &fs), v.Close(), unix.Stat(path, &st)))
		assert.InDelta(t, size, int64(fs.Bavail)*fs.Bsize, 1<<20)
		assert.Less(t, st.Blocks*512, int64(4<<20))
	}
}

func TestAVolumeThatIsInUseIsNeverMountedASecondTime(t *testing.T) {
	path := newFile(t, volume.Size{Bytes: 1 << 20, Inodes: 100})
	first, _ := open(t, path)
	user, err := os.Create(first.Path("unsynced"))
	require.NoError(t, errors.Join(err, first.Close()))
	defer user.Close()

	second, recovered := open(t, path)
	defer second.Close()
	held, err := user.Stat()
	require.NoError(t, err)
	found, err := os.Stat(second.Path("unsynced"))
	require.NoError(t, err)
	assert.True(t, os.SameFile(held, found))
	assert.False(t, recovered)
}

func TestAfterAPowerCutAVolumeHasWhatWasSyncedAndSaysSo(t *testing.T) {
	path := newFile(t, volume.Size{Bytes: 1 << 20, Inodes: 100})
	v, _ := open(t, path)
	require.NoError(t, errors.Join(os.WriteFile(v.Path("file"), []byte("synced"), 0o600), v.Sync()))
	asCut, err := os.ReadFile(path)
	require.NoError(t, errors.Join(err, os.WriteFile(path+"-cut", asCut, 0o600), v.Close()))

	for file, want := range map[string]bool{path: false, path + "-cut": true} {
		v, recovered := open(t, file)
		content, err := os.ReadFile(v.Path("file"))
		require.NoError(t, errors.Join(err, v.Close()))
		assert.Equal(t, "synced", string(content))
		assert.Equal(t, want, recovered, file)
	}
}

func TestAVolumeWhoseHostFailsAWriteSaysSoAndRecovers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	host, path := disk.Mount(t, dir, 8<<20), filepath.Join(dir, "volume")
	require.NoError(t, volume.Format(path, volume.Size{Bytes: 64 << 20, Inodes: 100}))
	v, _ := open(t, path)
	require.NoError(t, errors.Join(os.WriteFile(v.Path("before"), []byte("synced"), 0o600), v.Sync()))

	host.Fill(0)
	require.NoError(t, os.WriteFile(v.Path("during"), make([]byte, 1<<20), 0o600))
	require.Error(t, v.Sync())
	assert.True(t, v.ReadOnly())
	assert.True(t, v.Failed())
	require.NoError(t, v.Close())

	host.Free()
	v, _ = open(t, path)
	defer v.Close()
	content, err := os.ReadFile(v.Path("before"))
	require.NoError(t, errors.Join(err, os.WriteFile(v.Path("after"), content, 0o600), v.Sync()))
	assert.Equal(t, "synced", string(content))
	assert.False(t, v.ReadOnly() || v.Failed())
}
