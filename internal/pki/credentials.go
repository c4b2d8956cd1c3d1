package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice-dev/sluice/egress/trust"
)

// Credentials are one pod's certificate, which is replaced before it expires. Its key never leaves memory.
type Credentials struct {
	// Gateway issues the gateway's leaves. Only an enrolled worker has it.
	Gateway *trust.Authority

	roots   *x509.CertPool
	current atomic.Pointer[issued]
	// renewNow is set where a renewal needs no network.
	renewNow func() error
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

func (c *Credentials) certificate() (*tls.Certificate, error) {
	if current := c.current.Load(); c.renewNow != nil && (current == nil || time.Now().After(current.renewAt)) {
		if err := c.renewNow(); err != nil {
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

// ServerTLS admits any pod of the control plane. The server then decides by PeerIdentity.
func (c *Credentials) ServerTLS() *tls.Config {
	config := c.PublicTLS()
	config.MinVersion, config.ClientAuth, config.ClientCAs = tls.VersionTLS13, tls.RequireAndVerifyClientCert, c.roots
	return config
}

// ClientTLS connects only to a peer in want's role, with whichever of its namespace, name and UID are set.
func (c *Credentials) ClientTLS(want Identity) *tls.Config {
	config := expecting(c.roots, want)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate() }
	return config
}

// expecting checks the chain and the identity in place of a host name, since pods are dialled by addresses that pass
// from one to another.
func expecting(roots *x509.CertPool, want Identity) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			peer, err := PeerIdentity(state)
			if err != nil {
				return err
			}
			if _, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots}); err != nil {
				return err
			}
			if !peer.satisfies(want) {
				return errors.New("the peer is " + peer.String() + " and not " + want.String())
			}
			return nil
		},
	}
}
