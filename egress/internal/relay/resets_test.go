package relay

import (
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/halfclose"
)

func pair(t *testing.T) (own, peer *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	peer, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	t.Cleanup(func() { peer.Close() })
	own, err = listener.AcceptTCP()
	require.NoError(t, err)
	return own, peer
}

func holdAndReset(t *testing.T, conn net.Conn) []Held {
	held, ok := Hold(conn)
	require.True(t, ok)
	Reset(conn)
	return []Held{held}
}

func requireReset(t *testing.T, peer net.Conn) {
	var err error
	for buffer := make([]byte, 1<<16); err == nil; {
		_, err = peer.Read(buffer)
	}
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestTheFirstOfABurstWaitsForEveryReset(t *testing.T) {
	first, firstPeer := pair(t)
	second, secondPeer := pair(t)
	synctest.Test(t, func(t *testing.T) {
		var resets Resets
		held, began, sent := holdAndReset(t, first), time.Now(), make(chan struct{})
		go func() {
			resets.Send(held)
			close(sent)
		}()
		time.Sleep(batchQuiet / 2)
		resets.Send(holdAndReset(t, second))
		assert.Equal(t, batchQuiet/2, time.Since(began), "the second does not wait")
		_, err := second.Write([]byte("late"))
		require.ErrorIs(t, err, net.ErrClosed)

		time.Sleep(batchQuiet - 1)
		assert.False(t, halfclose.Ended(firstPeer) || halfclose.Ended(secondPeer), "a peer was woken during the burst")
		<-sent
		assert.Equal(t, batchQuiet/2+batchQuiet, time.Since(began))
	})
	requireReset(t, firstPeer)
	requireReset(t, secondPeer)
}

func TestASteadyStreamDoesNotKeepABatchOpen(t *testing.T) {
	var owns, peers []*net.TCPConn
	for range 3 * batchLimit / batchQuiet {
		own, peer := pair(t)
		owns, peers = append(owns, own), append(peers, peer)
	}
	synctest.Test(t, func(t *testing.T) {
		var resets Resets
		waits := make(chan time.Duration, len(owns))
		for _, own := range owns {
			held, began := holdAndReset(t, own), time.Now()
			go func() {
				resets.Send(held)
				waits <- time.Since(began)
			}()
			time.Sleep(batchQuiet / 2)
		}
		var longest time.Duration
		for range owns {
			longest = max(longest, <-waits)
		}
		assert.Equal(t, batchLimit, longest)
	})
	for _, peer := range peers {
		requireReset(t, peer)
	}
}

func TestAConnectionWithUnsentBytesIsResetAtOnce(t *testing.T) {
	own, peer := pair(t)
	raw, err := own.SyscallConn()
	require.NoError(t, err)
	var full error
	require.NoError(t, raw.Control(func(fd uintptr) {
		for buffer := make([]byte, 1<<16); full == nil; {
			_, full = unix.Write(int(fd), buffer)
		}
	}))
	require.ErrorIs(t, full, unix.EAGAIN)
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		new(Resets).Send(holdAndReset(t, own))
		assert.Zero(t, time.Since(began))
	})
	requireReset(t, peer)
}

// The kernel would retransmit such bytes from a held socket, after the revocation has been acknowledged.
func TestAConnectionWithBytesLostInTransitIsResetAtOnce(t *testing.T) {
	own, peer := pair(t)
	raw, err := peer.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	require.NoError(t, err)
	_, err = own.Write([]byte("lost"))
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		new(Resets).Send(holdAndReset(t, own))
		assert.Zero(t, time.Since(began))
	})
}

func TestAClosedConnectionCannotBeHeld(t *testing.T) {
	own, _ := pair(t)
	Close(own)
	_, ok := Hold(own)
	assert.False(t, ok)
}
