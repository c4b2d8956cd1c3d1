package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// Credentials are one pod's certificate, which is replaced before it expires. Its key never leaves memory.
type Credentials struct {
	// Gateway issues the gateway's leaves. Only an enrolled worker has it.
	Gateway *trust.Authority
	// SnapshotKeys are as they were at the first enrolment. Only a pool's worker that asked for them has any.
	SnapshotKeys snapshotkey.Ring
	// LinkKey verifies signed links. Only an enrolled router has it.
	LinkKey []byte

	// roots are read at each handshake, so that a rotation reaches servers and clients that were set up before it.
	roots   atomic.Pointer[x509.CertPool]
	current atomic.Pointer[issued]
	// local is set where a renewal needs no network.
	local *localIssuer
}

type issued struct {
	certificate tls.Certificate
	renewAt     time.Time
}

func (c *Credentials) install(der []byte, key *ecdsa.PrivateKey) error {
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return fmt.Errorf("read the issued certificate: %w", err)
	}
	c.current.Store(&issued{
		certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf},
		renewAt:     time.Now().Add(time.Until(leaf.NotAfter) / 2),
	})
	return nil
}

func (c *Credentials) trust(rootsPEM []byte) error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(rootsPEM) {
		return errors.New("it holds no certificate")
	}
	c.roots.Store(roots)
	return nil
}

func (c *Credentials) due() bool {
	current := c.current.Load()
	return current == nil || time.Now().After(current.renewAt)
}

func (c *Credentials) certificate() (*tls.Certificate, error) {
	if c.local != nil && c.due() {
		c.local.mu.Lock()
		defer c.local.mu.Unlock()
		if err := c.renewLocally(); err != nil {
			return nil, err
		}
	}
	return &c.current.Load().certificate, nil
}

// PublicTLS is for a server whose clients have no certificate from the control plane.
func (c *Credentials) PublicTLS() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate() },
	}
}

// OpenTLS admits anyone, and verifies a certificate if the client sends one. The server then asks PeerIdentity.
func (c *Credentials) OpenTLS() *tls.Config {
	config := c.PublicTLS()
	config.ClientAuth = tls.RequestClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return nil
		}
		_, err := c.verify(state, x509.ExtKeyUsageClientAuth)
		return err
	}
	return config
}

// ServerTLS admits the pods that have one of the roles. The server may then tell them apart by PeerIdentity.
func (c *Credentials) ServerTLS(clients ...Role) *tls.Config {
	config := c.PublicTLS()
	config.MinVersion, config.ClientAuth = tls.VersionTLS13, tls.RequireAnyClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		peer, err := c.verify(state, x509.ExtKeyUsageClientAuth)
		if err == nil && !slices.Contains(clients, peer.Role) {
			err = fmt.Errorf("the client is %s, and the roles that may connect are %v", peer, clients)
		}
		return err
	}
	return config
}

// ClientTLS connects only to a peer with want's role and DNS names, and whichever of its namespace, name and UID are set.
func (c *Credentials) ClientTLS(want Identity) *tls.Config {
	config := c.expecting(want)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate() }
	return config
}

// ModelGatewayTLS connects only to the model gateway that sandboxes know as host.
func (c *Credentials) ModelGatewayTLS(host string) *tls.Config {
	return c.ClientTLS(Identity{Role: ModelGateway, DNSNames: []string{host}})
}

// expecting checks the chain and the identity in place of the dialled name, since pods are dialled by addresses that
// pass from one to another.
func (c *Credentials) expecting(want Identity) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := c.verifyServer(state, want); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
}

func (c *Credentials) verifyServer(state tls.ConnectionState, want Identity) error {
	peer, err := c.verify(state, x509.ExtKeyUsageServerAuth)
	if err == nil && !peer.satisfies(want) {
		err = fmt.Errorf("the peer is %s %v and not %s %v", peer, peer.DNSNames, want, want.DNSNames)
	}
	return err
}

// verify is for VerifyConnection, which also sees the certificate of a session that is resumed.
func (c *Credentials) verify(state tls.ConnectionState, usage x509.ExtKeyUsage) (Identity, error) {
	peer, err := PeerIdentity(state)
	if err == nil {
		_, err = state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: c.roots.Load(), KeyUsages: []x509.ExtKeyUsage{usage}})
	}
	return peer, err
}
