package process

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// certificateCheck is how often at most the files are read again.
const certificateCheck = time.Second

// certificateFiles is a certificate that follows its renewals.
type certificateFiles struct {
	certFile, keyFile string

	mu      sync.Mutex
	checked time.Time
	text    []byte
	current *tls.Certificate
}

func (c *certificateFiles) load() error {
	c.checked = time.Now()
	cert, certErr := os.ReadFile(c.certFile)
	key, keyErr := os.ReadFile(c.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil || c.current != nil && bytes.Equal(cert, c.text) {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err == nil {
		c.current, c.text = &pair, cert
	}
	return err
}

// ServerTLS shows the certificate in two PEM files. It takes up a new one once the files agree, and keeps the last until then.
func (p *Process) ServerTLS(certFile, keyFile string) (*tls.Config, error) {
	c := &certificateFiles{certFile: certFile, keyFile: keyFile}
	if err := c.load(); err != nil {
		return nil, fmt.Errorf("load the certificate in %s and its key in %s: %w", certFile, keyFile, err)
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if time.Since(c.checked) >= certificateCheck {
			if err := c.load(); err != nil {
				p.Log.Warn("the last good certificate stays in use", "file", certFile, "error", err)
			}
		}
		return c.current, nil
	}}, nil
}
