package unixsock

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"strings"

	"golang.org/x/sys/unix"
)

// Peer names the user at the other end of a connection, or is empty if that is no Unix socket. For root it also names whom
// sudo says it acts for, which only root could forge.
func Peer(conn net.Conn) string {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return ""
	}
	var peer *unix.Ucred
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil {
		return ""
	}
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
