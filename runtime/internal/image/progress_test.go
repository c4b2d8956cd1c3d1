package image_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
)

func TestProgressRedrawsOneLineAtALimitedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		report, done := image.TerminalProgress(&out)
		p := image.Progress{Image: "app\x1b", TotalBytes: 3e6, TotalLayers: 2}
		for p.Bytes = 0; p.Bytes < 1e6; p.Bytes += 1e3 {
			report(p)
		}
		time.Sleep(time.Second) // On the test's own clock.
		report(p)
		p.Bytes, p.Layers = 3e6, 2
		report(p)
		done()

		assert.Equal(t, "\rPulling app\\x1b: 0.0/3.0 MB, 0/2 layers\x1b[K"+
			"\rPulling app\\x1b: 1.0/3.0 MB, 0/2 layers\x1b[K"+
			"\rPulled app\\x1b: 3.0 MB\x1b[K\r\n", out.String())
	})
}

func TestProgressFitsTheLineAndEndsItAfterAFailure(t *testing.T) {
	var out strings.Builder
	report, done := image.TerminalProgress(&out)
	report(image.Progress{Image: strings.Repeat("long/", 40), TotalLayers: 1})
	done()

	line, ended := strings.CutSuffix(out.String(), "\x1b[K\r\n")
	assert.True(t, ended)
	assert.LessOrEqual(t, utf8.RuneCountInString(line), 80)
}

func TestProgressIsSilentForACachedImage(t *testing.T) {
	store, ref := newStore(t, image.Options{}), layout(t, []file{{Name: "a"}})
	show := func() string {
		var out strings.Builder
		report, done := image.TerminalProgress(&out)
		pulled, err := store.Pull(t.Context(), ref, image.PullOptions{Progress: report})
		require.NoError(t, err)
		pulled.Release()
		done()
		return out.String()
	}
	assert.Contains(t, show(), "Pulled")
	assert.Empty(t, show())
}
