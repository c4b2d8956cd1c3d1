package foreground

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/readyz"
)

// ParseVolume reads HOST:GUEST[:ro], and resolves the host's path.
func ParseVolume(text string) (volume Volume, err error) {
	parts := strings.Split(text, ":")
	if len(parts) == 3 && (parts[2] == "ro" || parts[2] == "rw") {
		volume.ReadOnly, parts = parts[2] == "ro", parts[:2]
	}
	if len(parts) != 2 || parts[0] == "" {
		return volume, errors.New("write it as HOST:GUEST or HOST:GUEST:ro")
	}
	volume.Target = parts[1]
	if volume.Source, err = filepath.Abs(parts[0]); err == nil {
		volume.Source, err = filepath.EvalSymlinks(volume.Source)
	}
	return volume, err
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

// ParseProbe reads PORT[/PATH]: an HTTP GET with a path, and a TCP connection without.
func ParseProbe(text string, timeout time.Duration) (*readyz.Probe, error) {
	text, path, isHTTP := strings.Cut(text, "/")
	port, err := parsePort(text)
	if err != nil {
		return nil, err
	}
	if isHTTP {
		return &readyz.Probe{HTTP: &readyz.HTTPGet{Port: port, Path: "/" + path}, Timeout: timeout}, nil
	}
	return &readyz.Probe{TCP: &readyz.TCPSocket{Port: port}, Timeout: timeout}, nil
}

// PortMapping forwards an address of the host to a port of the workload.
type PortMapping struct {
	// text is what the user wrote.
	text string
	host netip.AddrPort
	port uint16
}

// ParsePortMapping reads [IP:]HOSTPORT:PORT.
func ParsePortMapping(text string) (PortMapping, error) {
	host, guest, ok := strings.CutLast(text, ":")
	if !strings.Contains(host, ":") {
		host = "127.0.0.1:" + host
	}
	address, err := netip.ParseAddrPort(host)
	if !ok || err != nil || address.Port() == 0 {
		return PortMapping{}, errors.New("write it as HOSTPORT:PORT or IP:HOSTPORT:PORT, with ports from 1 to 65535")
	}
	port, err := parsePort(guest)
	return PortMapping{text: text, host: address, port: port}, err
}
