package trust

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// Delegation lets another process issue leaves for a while without the root's key. Both certificates are DER.
type Delegation struct {
	Root         []byte `json:"root"`
	Intermediate []byte `json:"intermediate"`
}

// Delegate issues a short-lived intermediate for another process's key.
func (a *Authority) Delegate(key crypto.PublicKey) (Delegation, error) {
	if a.root.PrivateKey == nil {
		return Delegation{}, errors.New("only the holder of the root's key can delegate")
	}
	intermediate, err := signIntermediate(a.root, key, a.now())
	if err != nil {
		return Delegation{}, fmt.Errorf("issue an intermediate certificate: %w", err)
	}
	return Delegation{Root: a.root.Leaf.Raw, Intermediate: intermediate}, nil
}

// NewDelegate returns an authority that issues leaves until its intermediate expires, unless it is renewed.
func NewDelegate(d Delegation, key *ecdsa.PrivateKey) (*Authority, error) {
	root, err := x509.ParseCertificate(d.Root)
	if err != nil {
		return nil, fmt.Errorf("read the gateway's root certificate: %w", err)
	}
	a := &Authority{root: tls.Certificate{Leaf: root}, now: time.Now}
	return a, a.Renew(d, key)
}

// Renew replaces a delegate's intermediate with another under the same root.
func (a *Authority) Renew(d Delegation, key *ecdsa.PrivateKey) error {
	next, err := issuerOf(d.Intermediate, key)
	if err != nil {
		return fmt.Errorf("read the intermediate certificate: %w", err)
	}
	if err := next.cert.CheckSignatureFrom(a.root.Leaf); err != nil {
		return fmt.Errorf("the intermediate is not under the root that the sandboxes trust: restart this worker: %w", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.issuer = next
	return nil
}
