package bucket

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// PlainRule says which snapshots may be the first release's, which wrote plain blobs. Anyone who can write to the bucket
// can forge those, so the answer depends on nothing in the bucket.
type PlainRule struct {
	// Dir has an empty file for each snapshot that this machine has encrypted under a name that does not say so.
	Dir string
}

// neverPlain reports whether a name has a form that the first release did not use.
func neverPlain(name string) bool {
	return strings.HasSuffix(name, snapshotkey.NameSuffix) || format.IsBackup(name)
}

func (r PlainRule) allows(name string) bool {
	if neverPlain(name) {
		return false
	}
	_, err := os.Lstat(filepath.Join(r.Dir, name))
	return errors.Is(err, fs.ErrNotExist)
}

// refuse durably ends what allows permits for a name.
func (r PlainRule) refuse(name string) error {
	if neverPlain(name) {
		return nil
	}
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(r.Dir, name), nil, 0o600); err != nil {
		return err
	}
	return errors.Join(staging.Sync(r.Dir), staging.Sync(filepath.Dir(r.Dir)))
}

// forget is for a snapshot that has been deleted.
func (r PlainRule) forget(name string) error { return os.RemoveAll(filepath.Join(r.Dir, name)) }

// orPlain is a snapshot's directory that also reads the first release's blobs. It writes encrypted ones.
type orPlain struct {
	blob.Store
	plain blob.Store
}

func (s orPlain) Open(ctx context.Context, key string, r blob.Range) (io.ReadCloser, error) {
	content, err := s.Store.Open(ctx, key, r)
	switch {
	case !errors.Is(err, blob.ErrPlain):
		return content, err
	case key != format.ManifestFile:
		return s.plain.Open(ctx, key, r)
	}
	text, err := blob.Read(ctx, s.plain, key)
	if err == nil {
		err = checkFirstRelease(text)
	}
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(text)), nil
}

// checkFirstRelease refuses a plain manifest with what the first release never wrote. With an owner or a position, a
// forgery could pass for the latest state of an actor whose own snapshots are encrypted.
func checkFirstRelease(manifest []byte) error {
	if err := format.CheckVersion(manifest); err != nil {
		return err
	}
	var m format.Manifest
	genuine := json.Unmarshal(manifest, &m) == nil && m.FormatVersion == format.OldestVersion && m.Owner == "" && m.Position == format.Position{}
	for _, container := range m.Containers {
		genuine = genuine && container.Workspace == nil
	}
	if !genuine {
		return fmt.Errorf("%s is not the first release's: %w", format.ManifestFile, blob.ErrPlain)
	}
	return nil
}
