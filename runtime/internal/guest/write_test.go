package guest

import (
	"bytes"
	"context"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type recording struct {
	impostor
	sent *bytes.Buffer
}

func (r recording) Write(data []byte) (int, error) { return r.sent.Write(data) }

// A fork makes whatever calls have been sent, and its window is empty.
func TestAFileIsNotRenamedWhileItsContentIsStillInTheWindow(t *testing.T) {
	const untilWindow, all = 4, 8
	for replies, renamed := range map[int]bool{untilWindow: false, untilWindow + 1: false, all: true} {
		var sent bytes.Buffer
		says := slices.Concat(message(typeDone), bytes.Repeat(result(0), replies))
		c := Client{Dial: func(context.Context) (net.Conn, error) {
			return recording{impostor{says: bytes.NewReader(says)}, &sent}, nil
		}}
		files, err := c.Files(t.Context(), User{})
		require.NoError(t, err)
		files.TakeWindow = func() (Window, bool) { return Window{Memory: make([]byte, WindowBytes)}, true }
		err = files.replace(cwd, "final", 0o600, bytes.NewReader(make([]byte, transferBytes+1)), nil)
		assert.Equal(t, renamed, err == nil, "%d replies: %v", replies, err)
		assert.Equal(t, renamed, bytes.Contains(sent.Bytes(), []byte("final")), "%d replies", replies)
	}
}
