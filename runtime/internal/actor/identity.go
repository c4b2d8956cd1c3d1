package actor

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
)

// Identity is what sets one clone apart from another. The actor reads it under /run/sluice.
type Identity struct {
	Name, Namespace, UID string
	Params               map[string]string
}

var paramKey = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// Validate reports a parameter whose key is not a file name.
func (id Identity) Validate() error {
	for key := range id.Params {
		if !paramKey.MatchString(key) || len(key) > 253 || key == "." || key == ".." {
			return fmt.Errorf("the parameter %q is not a file name of letters, digits, dots, dashes and underscores", key)
		}
	}
	return nil
}

// keeping adds, as empty ones, the parameters of a snapshot that are no longer given. gVisor cannot restore a process
// whose open file is gone.
func (id Identity) keeping(keys []string) Identity {
	params := map[string]string{}
	for _, key := range keys {
		params[key] = ""
	}
	maps.Copy(params, id.Params)
	id.Params = params
	return id
}

// write fills the directory that the sandbox sees as /run/sluice.
func (id Identity) write(dir string) error {
	if err := id.Validate(); err != nil {
		return err
	}
	identity, params := filepath.Join(dir, "identity"), filepath.Join(dir, "params")
	seed := make([]byte, 32)
	_, _ = rand.Read(seed) // Never fails.
	errs := []error{
		makePublicDir(identity, 0o755),
		makePublicDir(params, 0o755),
		writePublic(filepath.Join(identity, "name"), id.Name),
		writePublic(filepath.Join(identity, "namespace"), id.Namespace),
		writePublic(filepath.Join(identity, "uid"), id.UID),
		writePublic(filepath.Join(identity, "seed"), hex.EncodeToString(seed)),
	}
	for key, value := range id.Params {
		errs = append(errs, writePublic(filepath.Join(params, key), value))
	}
	// The directory is mounted read-only, so the mount points inside it must be there.
	for _, name := range trustFiles {
		errs = append(errs, writePublic(filepath.Join(dir, name), ""))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("write the identity files: %w", err)
	}
	return nil
}
