package router

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEarlyConnectionIsUsedOnceOrClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		farEnds := make(chan net.Conn, 8)
		d := &dialer{open: func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			farEnds <- far
			return near, nil
		}}
		dial := func() {
			_, err := d.dial(t.Context(), "", "a1")
			require.NoError(t, err)
		}
		closed := func() bool {
			far := <-farEnds
			_ = far.SetReadDeadline(time.Now().Add(2 * earlyLife)) // It fails once the pipe is closed.
			_, err := far.Read(make([]byte, 1))
			return err == io.EOF //nolint:errorlint // A pipe does not wrap it.
		}

		d.dialAhead("a1")
		dial()
		assert.False(t, closed(), "one that is in use does not expire")
		assert.Empty(t, farEnds, "the dial took the early connection")
		dial()
		assert.False(t, closed())

		d.dialAhead("a1")
		assert.True(t, closed(), "nobody came for it")
		d.dialAhead("a1")()
		dial()
		assert.True(t, closed(), "it was retracted")
		assert.False(t, closed(), "so the dial made its own")
	})
}
