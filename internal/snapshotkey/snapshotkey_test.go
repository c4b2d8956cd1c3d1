package snapshotkey_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/internal/statedir"
)

var secret = strings.Repeat("ab", 32)

func TestAKeyIsReadAsPeopleSaveIt(t *testing.T) {
	want, err := snapshotkey.Parse([]byte(secret))
	require.NoError(t, err)
	for _, text := range []string{
		secret + "\n", secret + "\r\n", "\ufeff" + secret, "\n \t" + secret + "\u00a0 \n\n", strings.ToUpper(secret), "# old\r" + secret + " # new",
		"\xff\xfe" + strings.Repeat("a\x00b\x00", 32) + "\r\x00\n\x00", string(want.Text()),
	} {
		got, err := snapshotkey.Parse([]byte(text))
		require.NoError(t, err, "%q", text)
		assert.Equal(t, want, got, "%q", text)
	}
}

func TestAnythingElseIsRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"": "holds no key", "# " + secret: "holds no key", secret[2:]: "line 1", secret + "ab": "line 1", secret[:32] + " " + secret[32:]: "line 1",
		`"` + secret + `"`: "line 1", secret + "\r\nhunter2": "line 2",
	} {
		_, err := snapshotkey.Parse([]byte(text))
		require.ErrorContains(t, err, want, "%q", text)
		assert.NotRegexp(t, "abab|hunter2", err.Error())
	}
}

func TestPrintingAKeyShowsNoSecret(t *testing.T) {
	ring, err := snapshotkey.Parse([]byte(secret))
	require.NoError(t, err)
	holder := struct{ ring snapshotkey.Ring }{ring}
	assert.NotRegexp(t, "abababab|171 171|0xab, 0xab", fmt.Sprintf("%v %+v %+v %#v", ring, ring[0], holder, holder))
}

func TestAMachineMakesOneKeyAndNeverReplacesItUnasked(t *testing.T) {
	dir := statedir.Dir(t.TempDir())
	file := dir.Path(statedir.SnapshotKey)
	load := func(file string) snapshotkey.Ring {
		ring, err := snapshotkey.Load(dir, file)
		require.NoError(t, err)
		return ring
	}
	refusal := func(file string) string {
		_, err := snapshotkey.Load(dir, file)
		require.Error(t, err)
		return err.Error()
	}
	supplied := filepath.Join(t.TempDir(), "keys")
	assert.Contains(t, refusal(supplied), "no such file")
	require.NoError(t, os.Symlink(supplied, file))
	assert.Contains(t, refusal(""), "no such file")
	require.NoError(t, os.Remove(file))

	first := load("")
	assert.Equal(t, first, load(""))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())

	require.NoError(t, os.Remove(file))
	assert.Contains(t, refusal(""), "it does not exist, and this installation's snapshots are encrypted under key "+first.String())
	assert.NoFileExists(t, file)
	second := snapshotkey.New()
	require.NoError(t, os.WriteFile(supplied, second.Text(), 0o600))
	assert.Regexp(t, "only key "+second.String()+".* under key "+first.String(), refusal(supplied))

	for _, step := range []snapshotkey.Ring{slices.Concat(second, first), second} {
		require.NoError(t, os.WriteFile(supplied, step.Text(), 0o600))
		assert.Equal(t, step, load(supplied))
	}
	assert.Contains(t, refusal(""), "remove "+dir.Path(statedir.SnapshotKeyID))
	require.NoError(t, os.Remove(dir.Path(statedir.SnapshotKeyID)))
	assert.NotEqual(t, first, load(""))
}
