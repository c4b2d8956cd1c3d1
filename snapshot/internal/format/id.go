package format

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// ValidateName refuses a name that is not safe as a file's name. Names that begin with a dot are kept for the store's use.
func ValidateName(name string) error {
	if !validName.MatchString(name) || len(name) > 128 {
		return fmt.Errorf("%q is not 1 to 128 letters, digits, dots, dashes and underscores that begin with a letter or digit", name)
	}
	return nil
}

// ID is NAME@DIGEST: a snapshot's name and its manifest's digest. Unlike a name, it is never used for another snapshot.
type ID string

// NewID returns the ID of a snapshot.
func NewID(name, digest string) ID { return ID(name + "@" + digest) }

// Name returns the name that the snapshot was published under.
func (id ID) Name() string {
	name, _, _ := strings.Cut(string(id), "@")
	return name
}

// Digest returns the digest of the snapshot's manifest.
func (id ID) Digest() string {
	_, digest, _ := strings.Cut(string(id), "@")
	return digest
}

// Valid reports whether the ID is well formed, and so is safe as a file's name.
func (id ID) Valid() bool {
	sum, err := hex.DecodeString(id.Digest())
	return err == nil && len(sum) == sha256.Size && ValidateName(id.Name()) == nil
}

// CheckDigest returns ErrDamaged unless a manifest with this digest belongs to the ID.
func (id ID) CheckDigest(digest string) error {
	if digest != id.Digest() {
		return fmt.Errorf("%w: %s is another snapshot's", ErrDamaged, ManifestFile)
	}
	return nil
}
