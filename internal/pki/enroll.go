package pki

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// GenerationFile lies beside EnrollConfig.CAFile, and holds the Roots.Generation that it is of.
const GenerationFile = "generation"

const (
	// maxMessageBytes leaves room for the intermediates under several hundred roots.
	maxMessageBytes = 1 << 20
	requestTimeout  = 10 * time.Second
	// lookEvery is how often a pod looks for a new generation, and the first wait after a failure.
	lookEvery = 250 * time.Millisecond
	lastRetry = 5 * time.Second
)

// EnrollConfig says how a pod gets its certificate.
type EnrollConfig struct {
	// URL is the operator's origin.
	URL string
	// CAFile holds the control plane's roots. TokenFile holds the pod's ServiceAccount token. Both are read for each request.
	CAFile, TokenFile string
	// NeedsSnapshotKeys makes the first enrolment wait for the keys of the snapshot store. No renewal depends on them.
	NeedsSnapshotKeys bool
	// NeedsLinkKey does the same for a router.
	NeedsLinkKey bool
	Logger       *slog.Logger
}

// enrolment keeps one pod's credentials current. It learns whom to trust from the kubelet's files and never from the
// operator's answers, so that the holder of a leaked root cannot add a root of its own.
type enrolment struct {
	EnrollConfig
	*Credentials
	// held is the generation that the credentials are of, and confirmed is the last that the operator was told.
	held, confirmed uint64
}

// Enroll keeps asking the operator until it has credentials. For as long as the context lasts it renews them, before
// they expire and at each step of a rotation.
func Enroll(ctx context.Context, config EnrollConfig) (*Credentials, error) {
	if !strings.HasPrefix(config.URL, "https://") {
		return nil, fmt.Errorf("the operator's URL %q does not begin with https://", config.URL)
	}
	e := &enrolment{EnrollConfig: config, Credentials: &Credentials{}}
	if err := e.insist(ctx, "no certificate from the operator yet", e.enroll); err != nil {
		return nil, fmt.Errorf("get a certificate from the operator: %w", err)
	}
	go func() {
		for sleep(ctx, lookEvery) {
			_ = e.insist(ctx, "the pod's credentials are not up to date", e.keepUp) // Fails only when the context has ended.
		}
	}()
	return e.Credentials, nil
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (e *enrolment) insist(ctx context.Context, warning string, try func(context.Context) error) error {
	return backoff.Policy{First: lookEvery, Max: lastRetry}.Retry(ctx, func() error {
		err := try(ctx)
		if err != nil {
			cmp.Or(e.Logger, slog.Default()).Warn(warning, "error", err)
		}
		return err
	})
}

func (e *enrolment) keepUp(ctx context.Context) error {
	if published, err := e.published(); e.due() || err == nil && published != e.held {
		if err := e.enroll(ctx); err != nil {
			return err
		}
	}
	if e.confirmed == e.held {
		return nil
	}
	_, err := post[confirmation](ctx, e, ConfirmPath, confirmation{Generation: e.held})
	if err == nil {
		e.confirmed = e.held
	}
	return err
}

func (e *enrolment) published() (uint64, error) {
	text, err := os.ReadFile(filepath.Join(filepath.Dir(e.CAFile), GenerationFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// readRoots returns the generation that the pod trusts from now on.
func (e *enrolment) readRoots() (uint64, error) {
	// The kubelet replaces both files at once. In this order the roots are never older than the number.
	generation, err := e.published()
	if err != nil {
		return 0, fmt.Errorf("read the generation of the roots: %w", err)
	}
	roots, err := os.ReadFile(e.CAFile)
	if err != nil {
		return 0, err
	}
	if err := e.trust(roots); err != nil {
		return 0, fmt.Errorf("%s: %w", e.CAFile, err)
	}
	return generation, nil
}

func (e *enrolment) enroll(ctx context.Context) error {
	generation, err := e.readRoots()
	if err != nil {
		// The files appear only once the operator has run. Their loss later must not let the certificate expire.
		if e.current.Load() == nil || !e.due() {
			return err
		}
		generation = e.held
	}
	key, err := newKey()
	if err != nil {
		return err
	}
	gatewayKey, err := newKey()
	if err != nil {
		return err
	}
	ask := request{SnapshotKeys: e.NeedsSnapshotKeys && e.current.Load() == nil}
	if ask.Key, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return err
	}
	if ask.GatewayKey, err = x509.MarshalPKIXPublicKey(gatewayKey.Public()); err != nil {
		return err
	}
	answer, err := post[response](ctx, e, EnrollPath, ask)
	if err == nil && ask.SnapshotKeys {
		if e.SnapshotKeys, err = snapshotkey.Parse(answer.SnapshotKeys); err != nil {
			err = errors.New("the operator's replica sent no snapshot key: it may be of an earlier release")
		}
	}
	if err == nil && e.NeedsLinkKey && e.current.Load() == nil {
		if e.LinkKey = answer.LinkKey; e.LinkKey == nil {
			err = errors.New("the operator's replica sent no key for links: it may be of an earlier release")
		}
	}
	switch {
	case err != nil:
	case answer.Generation < generation:
		err = fmt.Errorf("the operator's replica has generation %d of the roots, and not yet %d", answer.Generation, generation)
	case answer.Gateway == nil:
	case e.current.Load() == nil:
		e.Gateway, err = trust.NewDelegate(*answer.Gateway, gatewayKey)
	case e.Gateway != nil:
		err = e.Gateway.Renew(*answer.Gateway, gatewayKey)
	}
	if err == nil {
		err = e.install(answer.Certificate, key)
	}
	if err == nil {
		e.held = generation
	}
	return err
}

func post[Answer, Ask any](ctx context.Context, e *enrolment, path string, ask Ask) (answer Answer, err error) {
	token, err := os.ReadFile(e.TokenFile)
	if err != nil {
		return answer, err
	}
	body, err := json.Marshal(ask)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(e.URL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	transport := &http.Transport{TLSClientConfig: e.expecting(Identity{Role: Operator}), DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, maxMessageBytes)); err != nil {
		return answer, err
	}
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the operator answered %s: %s", resp.Status, bytes.TrimSpace(body))
	}
	return answer, json.Unmarshal(body, &answer)
}
