package e2e_test

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestCallersThatStallDoNotKeepAnActorFromIdling(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", "idleTimeout: 2s"))
	post := func(path string, length int) net.Conn {
		conn, err := net.Dial("tcp", s.d.Ingress)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/x-www-form-urlencoded\r\n"+
			"Content-Length: %d\r\n\r\nurl=", path, rig.Host("a1"), length)
		require.NoError(t, err)
		return conn
	}
	// This is more than the buffers on the way can hold, and the caller reads only the first line of its echo.
	const size = 128 << 20
	deaf := post("/echo", size)
	go func() { _, _ = deaf.Write(bytes.Repeat([]byte("x"), size)) }() // The router cuts it off.
	status, err := bufio.NewReader(deaf).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, status, "200 OK")
	mute := post("/fetch", 100)

	assert.Equal(t, "Idle", s.awaitPhase("a1", "Suspended").Condition("Suspended").Reason)
	resp, err := http.ReadResponse(bufio.NewReader(mute), nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusRequestTimeout, resp.StatusCode)
	assert.Equal(t, "CallerStalled", resp.Header.Get("Sluice-Reason"))
}
