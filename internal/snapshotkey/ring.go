// Package snapshotkey owns the keys under which an installation encrypts what it keeps in a bucket: their text, their IDs,
// and the check that the key last used has not been lost.
package snapshotkey

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const secretBytes = 32

// ID names a key, and reveals nothing of it.
type ID [8]byte

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Key is one secret.
type Key struct {
	ID ID
	// secret is a pointer so that fmt prints an address, even from a field that it cannot call String on.
	secret *[secretBytes]byte
}

func newKey(secret []byte) Key {
	key := Key{secret: (*[secretBytes]byte)(secret)}
	copy(key.ID[:], key.Derive(nil, "sluice key id"))
	return key
}

// Derive returns 32 bytes that are independent for each salt and purpose.
func (k Key) Derive(salt []byte, purpose string) []byte {
	derived, _ := hkdf.Key(sha256.New, k.secret[:], salt, purpose, secretBytes) // It fails only for other lengths.
	return derived
}

// Ring is one or more keys. The first encrypts, and each decrypts.
type Ring []Key

// New returns a ring of one random key.
func New() Ring {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	return Ring{newKey(secret)}
}

// Parse reads keys of 64 hexadecimal digits each, between white space and comments. Its errors quote none of the text.
func Parse(text []byte) (Ring, error) {
	// Windows PowerShell saves a command's output as UTF-16, in which ASCII alternates with zero bytes.
	if bytes.HasPrefix(text, []byte{0xff, 0xfe}) || bytes.HasPrefix(text, []byte{0xfe, 0xff}) {
		text = bytes.ReplaceAll(text[2:], []byte{0}, nil)
	}
	// Files that were joined have a byte order mark at the start of each part.
	lines := strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(string(text))
	var ring Ring
	for i, line := range strings.Split(lines, "\n") {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			secret, err := hex.DecodeString(word)
			if err != nil || len(secret) != secretBytes {
				return nil, fmt.Errorf("line %d is not a key: %s", i+1, syntax)
			}
			ring = append(ring, newKey(secret))
		}
	}
	if len(ring) == 0 {
		return nil, errors.New("it holds no key: " + syntax)
	}
	return ring, nil
}

const syntax = "write each key on a line of its own as 64 hexadecimal digits, as `openssl rand -hex 32` prints them"

// Text returns the secrets in the form that Parse reads.
func (r Ring) Text() (text []byte) {
	for _, key := range r {
		text = fmt.Appendf(text, "# Sluice snapshot key %s\n%x\n", key.ID, key.secret[:])
	}
	return text
}

// Find returns the key that has an ID.
func (r Ring) Find(id ID) (Key, bool) {
	if i := slices.IndexFunc(r, func(key Key) bool { return key.ID == id }); i >= 0 {
		return r[i], true
	}
	return Key{}, false
}

// String lists the IDs.
func (r Ring) String() string {
	ids := make([]string, len(r))
	for i, key := range r {
		ids[i] = key.ID.String()
	}
	return strings.Join(ids, ", ")
}

// CheckUsed fails unless the ring has the key that last encrypted. used is that key's ID as text, or "" if there was none.
// The ring is empty if its file or Secret is missing.
func (r Ring) CheckUsed(used string) error {
	switch {
	case used == "" || slices.ContainsFunc(r, func(key Key) bool { return key.ID.String() == used }):
		return nil
	case len(r) == 0:
		return fmt.Errorf("it does not exist, and this installation's snapshots are encrypted under key %s: restore it from your backup", used)
	}
	return fmt.Errorf("it has only key %s, and this installation's snapshots are encrypted under key %s: add that key from your backup", r, used)
}
