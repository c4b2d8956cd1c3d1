// Package machine checks that this machine can run sandboxes, and assembles an actor.Host on its state directory.
package machine

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

// Config is what every command that makes sandboxes is given.
type Config struct {
	StateDir statedir.Dir
	// RunscPath may be empty: see runsc.Find.
	RunscPath          string
	InsecureRegistries []string
	// Gateway's Logger is the host's too. Without an Authority, the state directory's is used.
	Gateway gateway.Config
}

// Machine has what sandboxes need. Its Config may change until NewHost.
type Machine struct {
	Config
	Runsc *runsc.Binary
	// UserUmask is the umask that the process had before Prepare, for the files that it writes for its user.
	UserUmask fs.FileMode
}

// CheckRoot fails unless this process is root.
func CheckRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("sandboxes need root, for their namespaces and cgroups: run this with sudo")
	}
	return nil
}

// Prepare checks the prerequisites and sets the process's umask. It creates nothing, and comes before any file is made.
func Prepare(config Config) (*Machine, error) {
	if err := CheckRoot(); err != nil {
		return nil, err
	}
	// This process and runsc, which inherits the umask, make the files and mount points that a workload of any user must
	// read. Private files have modes of their own.
	userUmask := fs.FileMode(unix.Umask(0o022))
	binary, err := runsc.Find(config.RunscPath)
	if err != nil {
		return nil, err
	}
	return &Machine{Config: config, Runsc: binary, UserUmask: userUmask}, nil
}

// NewHost returns a host that is not open yet. It keeps its sandboxes in the named part of the state directory.
func (m *Machine) NewHost(name string) (host *actor.Host, err error) {
	if err := m.StateDir.Create(); err != nil {
		return nil, err
	}
	config := m.Gateway
	host = &actor.Host{
		Dir: m.StateDir.Path(name), Exclusive: name == statedir.Sandboxes,
		Runsc: m.Runsc, InsecureRegistries: m.InsecureRegistries, Logger: config.Logger,
	}
	if config.Authority == nil {
		if config.Authority, err = trust.LoadOrCreate(m.StateDir.Path(statedir.Authority)); err != nil {
			return nil, err
		}
	}
	if host.TrustDir, err = config.Authority.WriteBundle(m.StateDir.Path(statedir.Trust), config.UpstreamCA); err != nil {
		return nil, err
	}
	if host.Gateway, err = gateway.New(config); err != nil {
		return nil, err
	}
	host.Images, err = image.Open(m.StateDir.Path(statedir.Images), image.Options{
		InsecureRegistries: m.InsecureRegistries, UpstreamCA: config.UpstreamCA, Proxy: config.UpstreamProxy, Resolver: config.Resolver,
		PublicTransport: host.Gateway.PublicTransport(),
	})
	return host, err
}
