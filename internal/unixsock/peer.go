package unixsock

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"strings"

	"golang.org/x/sys/unix"
)

// Peer is the process at the other end of a connection. Its Pid is 0 if it is outside this PID namespace.
type Peer unix.Ucred

// PeerOf returns nil for a connection that is no Unix socket.
func PeerOf(conn net.Conn) *Peer {
	var peer *unix.Ucred
	if socket, ok := conn.(*net.UnixConn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		}
	}
	return (*Peer)(peer)
}

// User names the peer's user. For root it also names whom sudo says it acts for, which only root could forge.
func (peer *Peer) User() string {
	name := fmt.Sprint(peer.Uid)
	if known, err := user.LookupId(name); err == nil {
		name = known.Username
	}
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", peer.Pid)) // A process that has gone is known by its user alone.
	for variable := range strings.SplitSeq(string(environment), "\x00") {
		if caller, ok := strings.CutPrefix(variable, "SUDO_USER="); ok && peer.Uid == 0 && caller != "" {
			return caller + " as " + name
		}
	}
	return name
}
