package pki

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// Where the operator serves Handler.
const (
	EnrollPath  = "/v1/enroll"
	ConfirmPath = "/v1/confirm"
)

// request holds public keys, in PKIX form.
type request struct {
	Key        []byte `json:"key"`
	GatewayKey []byte `json:"gatewayKey"`
	// SnapshotKeys asks for them.
	SnapshotKeys bool `json:"snapshotKeys,omitempty"`
}

type response struct {
	Certificate []byte            `json:"certificate"`
	Gateway     *trust.Delegation `json:"gateway,omitempty"`
	// Generation is that of the roots which issued these.
	Generation uint64 `json:"generation,omitempty"`
	// SnapshotKeys is the text of a snapshotkey.Ring.
	SnapshotKeys []byte `json:"snapshotKeys,omitempty"`
	LinkKey      []byte `json:"linkKey,omitempty"`
}

// confirmation says that a pod trusts the roots of a generation, and uses certificates that are no older.
type confirmation struct {
	Generation uint64 `json:"generation"`
}

// Roots are what the operator trusts and issues under, at one step of a rotation.
type Roots struct {
	// Generation counts the steps. It is 0 until the first rotation.
	Generation uint64
	Control    *CA
	// Trusted has the certificate of Control as PEM, and during its rotation another.
	Trusted []byte
	Gateway *trust.Authority
	// Outgoing is for trust.Delegation.
	Outgoing trust.RootID
}

// Issuer is the operator's side of enrolment.
type Issuer struct {
	// Roots returns the latest.
	Roots func(ctx context.Context) Roots
	// Authenticate returns who is behind a bearer token.
	Authenticate func(ctx context.Context, token string) (Identity, error)
	// Confirm records that a pod has taken up a generation of the roots.
	Confirm func(ctx context.Context, pod Identity, generation uint64) error
	// SnapshotKeys returns the keys of the snapshot store.
	SnapshotKeys func(ctx context.Context) (snapshotkey.Ring, error)
	// LinkKey is given to routers.
	LinkKey []byte
}

// Handler issues certificates at EnrollPath, and takes confirmations at ConfirmPath. A worker also gets intermediates
// under the gateway's roots, and a pool's may have the snapshot keys. Serve it with the OpenTLS of credentials in the Operator role.
func (i Issuer) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+EnrollPath, handle(i, i.grant))
	mux.Handle("POST "+ConfirmPath, handle(i, func(ctx context.Context, id Identity, c confirmation) (confirmation, error) {
		return c, i.Confirm(ctx, id, c.Generation)
	}))
	return mux
}

// Handler is that of an Issuer whose roots and keys never change, and which is therefore sent no confirmation.
func Handler(ca *CA, gateway *trust.Authority, authenticate func(ctx context.Context, token string) (Identity, error)) http.Handler {
	keys := snapshotkey.New()
	return Issuer{
		Roots:        func(context.Context) Roots { return Roots{Control: ca, Gateway: gateway} },
		Authenticate: authenticate,
		Confirm:      func(context.Context, Identity, uint64) error { return nil },
		SnapshotKeys: func(context.Context) (snapshotkey.Ring, error) { return keys, nil },
		LinkKey:      []byte(rand.Text()),
	}.Handler()
}

func handle[Ask, Answer any](i Issuer, call func(context.Context, Identity, Ask) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !ok {
			http.Error(w, "send the pod's ServiceAccount token", http.StatusUnauthorized)
			return
		}
		id, err := i.Authenticate(r.Context(), token)
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		var ask Ask
		var answer Answer
		if err = json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&ask); err == nil {
			answer, err = call(r.Context(), id, ask)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // A pod that misses it asks again.
	}
}

func (i Issuer) grant(ctx context.Context, id Identity, ask request) (answer response, err error) {
	key, err := x509.ParsePKIXPublicKey(ask.Key)
	if err != nil {
		return answer, err
	}
	if ask.SnapshotKeys {
		if id.Role != Worker || !id.Pool {
			return answer, errors.New("only a pool's worker may have the snapshot keys")
		}
		keys, err := i.SnapshotKeys(ctx)
		if err != nil {
			return answer, err
		}
		answer.SnapshotKeys = keys.Text()
	}
	if id.Role == Router {
		answer.LinkKey = i.LinkKey
	}
	roots := i.Roots(ctx)
	answer.Generation = roots.Generation
	if answer.Certificate, err = roots.Control.issue(id, key); err != nil || id.Role != Worker {
		return answer, err
	}
	if key, err = x509.ParsePKIXPublicKey(ask.GatewayKey); err != nil {
		return answer, err
	}
	delegation, err := roots.Gateway.Delegate(key)
	delegation.Outgoing, answer.Gateway = roots.Outgoing, &delegation
	return answer, err
}
