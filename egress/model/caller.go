package model

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// CallerHeader carries a signed Caller. The egress gateway sets it, over whatever the workload sent.
const CallerHeader = "Sluice-Caller"

const (
	tokenPrefix = "v1."
	// signingContext keeps a signature that the same key made for another purpose from passing as a token.
	signingContext = "sluice model caller\x00"
	maxTokenBytes  = 8 << 10
	cachedTokens   = 4096
)

// Caller is the actor or sandbox that a call is attributed to, and what it was given.
type Caller struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID tells apart callers that had the same name, so that each has its own budget.
	UID string `json:"uid"`
	// Gateway is the name of a gateway in Namespace.
	Gateway string   `json:"gateway"`
	Routes  []string `json:"routes"`
}

// Sign returns the value for CallerHeader. The same caller and key always give the same token, which does not expire.
func (c Caller) Sign(key ed25519.PrivateKey) (string, error) {
	if len(key) != ed25519.PrivateKeySize {
		return "", fmt.Errorf("sign caller %q: the key has %d bytes, and an Ed25519 key has %d", c.Name, len(key), ed25519.PrivateKeySize)
	}
	if slices.Contains([]string{c.Kind, c.Namespace, c.Name, c.UID, c.Gateway}, "") {
		return "", fmt.Errorf("sign caller %q: it needs a kind, namespace, name, UID and gateway", c.Name)
	}
	c.Routes = slices.Compact(slices.Sorted(slices.Values(c.Routes)))
	claims, err := json.Marshal(c)
	if err != nil {
		return "", fmt.Errorf("sign caller %q: %w", c.Name, err)
	}
	signed := tokenPrefix + base64.RawURLEncoding.EncodeToString(claims)
	token := signed + "." + base64.RawURLEncoding.EncodeToString(ed25519.Sign(key, []byte(signingContext+signed)))
	if len(token) > maxTokenBytes {
		return "", fmt.Errorf("sign caller %q: its %d routes do not fit in a header", c.Name, len(c.Routes))
	}
	return token, nil
}

// ErrUnverified is the error for any token that one of the verifier's keys did not sign.
var ErrUnverified = errors.New("the caller's identity is missing, or this installation did not sign it")

// Verifier checks tokens, and remembers a bounded number of good ones.
type Verifier struct {
	keys []ed25519.PublicKey

	mu       sync.Mutex
	verified map[string]Caller
}

// NewVerifier accepts what any of the keys signed.
func NewVerifier(keys ...ed25519.PublicKey) (*Verifier, error) {
	if len(keys) == 0 {
		return nil, errors.New("no public key to verify callers with")
	}
	for _, key := range keys {
		if len(key) != ed25519.PublicKeySize {
			return nil, fmt.Errorf("a public key for callers has %d bytes, and an Ed25519 key has %d", len(key), ed25519.PublicKeySize)
		}
	}
	return &Verifier{keys: slices.Clone(keys), verified: map[string]Caller{}}, nil
}

// Verify returns the caller that a token stands for, or ErrUnverified.
func (v *Verifier) Verify(token string) (Caller, error) {
	v.mu.Lock()
	caller, ok := v.verified[token]
	v.mu.Unlock()
	if !ok {
		if caller, ok = v.open(token); !ok {
			return Caller{}, ErrUnverified
		}
		v.remember(token, caller)
	}
	caller.Routes = slices.Clone(caller.Routes)
	return caller, nil
}

func (v *Verifier) open(token string) (caller Caller, ok bool) {
	rest, ok := strings.CutPrefix(token, tokenPrefix)
	if !ok || len(token) > maxTokenBytes {
		return caller, false
	}
	encoded, encodedSignature, _ := strings.Cut(rest, ".")
	signature, err := base64.RawURLEncoding.Strict().DecodeString(encodedSignature)
	message := []byte(signingContext + tokenPrefix + encoded)
	if err != nil || !slices.ContainsFunc(v.keys, func(key ed25519.PublicKey) bool { return ed25519.Verify(key, message, signature) }) {
		return caller, false
	}
	claims, err := base64.RawURLEncoding.DecodeString(encoded)
	ok = err == nil && json.Unmarshal(claims, &caller) == nil
	return caller, ok
}

func (v *Verifier) remember(token string, caller Caller) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A map's order is random, so this evicts at random.
	for old := range v.verified {
		if len(v.verified) < cachedTokens {
			break
		}
		delete(v.verified, old)
	}
	v.verified[token] = caller
}
