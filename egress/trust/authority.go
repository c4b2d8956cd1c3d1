// Package trust owns the installation's certificate authority and the trust bundle that sandboxes are given.
package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// rootFile holds the certificate and the key together, so that one link publishes both.
	rootFile     = "root.pem"
	rootLifetime = 20 * 365 * 24 * time.Hour
	// backdate lets a client whose clock is slow accept a new certificate.
	backdate = time.Hour

	certificateBlock = "CERTIFICATE"
)

// Authority is an installation's root, with the intermediate and the leaves under it. It is safe for concurrent use.
type Authority struct {
	// root has no key in a delegate.
	root tls.Certificate
	now  func() time.Time

	mu     sync.Mutex
	issuer *issuer
}

// LoadOrCreate returns the root that dir holds, and makes one if there is none. Racing processes get the same root.
func LoadOrCreate(dir string) (*Authority, error) {
	path := filepath.Join(dir, rootFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createRoot(path); err != nil {
			return nil, fmt.Errorf("create the gateway's root certificate: %w", err)
		}
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("read the gateway's root certificate: %w", err)
	}
	root, err := parseRoot(data)
	if err != nil {
		return nil, fmt.Errorf("the gateway's root certificate %s is damaged (%w): restore it from a backup, "+
			"or remove it to make a new one, which existing snapshots will not trust", path, err)
	}
	return &Authority{root: root, now: time.Now}, nil
}

// RootPEM returns the root's certificate.
func (a *Authority) RootPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: a.root.Leaf.Raw})
}

func parseRoot(data []byte) (tls.Certificate, error) {
	root, err := tls.X509KeyPair(data, data)
	switch {
	case err != nil:
		return root, err
	case !root.Leaf.IsCA:
		return root, errors.New("it is not a CA certificate")
	case time.Now().After(root.Leaf.NotAfter):
		return root, errors.New("it has expired")
	}
	return root, nil
}

// NewRoot returns a new root's certificate and key as PEM, for a caller that keeps them elsewhere than in a directory.
func NewRoot() ([]byte, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	template := caTemplate("Sluice root", time.Now(), rootLifetime)
	template.MaxPathLen = 1
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	data := pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: cert})
	return append(data, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...), nil
}

// ParseRoot returns the authority of a root from NewRoot.
func ParseRoot(data []byte) (*Authority, error) {
	root, err := parseRoot(data)
	if err != nil {
		return nil, fmt.Errorf("the gateway's root certificate is damaged: %w", err)
	}
	return &Authority{root: root, now: time.Now}, nil
}

func createRoot(path string) error {
	data, err := NewRoot()
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft := filepath.Join(dir, ".root-"+rand.Text())
	defer os.Remove(draft)
	if err := writeSynced(draft, data, 0o600); err != nil {
		return err
	}
	// Unlike a rename, a link never replaces the root of a process that came first.
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(dir)
}

func newKey() (*ecdsa.PrivateKey, error) {
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// caTemplate makes each subject unique, since some clients choose an issuer by its name alone.
func caTemplate(name string, now time.Time, lifetime time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Sluice"}, CommonName: name + " " + rand.Text()[:8]},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
}

// writeSynced creates a file with exactly the given mode, whatever the umask.
func writeSynced(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Chmod(mode), f.Sync(), f.Close())
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
