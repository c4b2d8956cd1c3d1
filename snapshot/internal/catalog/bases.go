package catalog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// Base is an open whole snapshot. Its bytes are kept until Close, even if it is deleted.
type Base struct {
	ID format.ID
	// Dir stays valid when the snapshot is hidden.
	Dir     *os.Root
	catalog *Catalog
	entry   *Entry
}

func (c *Catalog) hiddenPath(id format.ID) string {
	return filepath.Join(c.config.BasesDir, string(id))
}

// OpenBase finds a base, hidden or else under its name. It does not verify it.
func (c *Catalog) OpenBase(id format.ID) (*Base, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, path := c.hidden[id], c.hiddenPath(id)
	if e == nil {
		// A snapshot with a damaged manifest, and so no ID, may still have the right pages. What is built from them is verified.
		if e, path = c.entries[id.Name()], c.Path(id.Name()); e == nil || !e.Whole || e.ID != id && e.ID != "" {
			return nil, format.ErrNotFound
		}
	}
	dir, err := os.OpenRoot(path)
	if errors.Is(err, os.ErrNotExist) {
		err = format.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	c.baseRefs[id]++
	return &Base{ID: id, Dir: dir, catalog: c, entry: e}, nil
}

// Close releases the base.
func (b *Base) Close() {
	b.Dir.Close()
	b.catalog.ReleaseBase(b.ID)
}

// Verify compares the base with its ID and its checksums.
func (b *Base) Verify() error {
	m, digest, err := format.ReadManifest(b.Dir)
	if err == nil {
		err = b.ID.CheckDigest(digest)
	}
	if err != nil {
		return err
	}
	// Many actors of one base may be suspended at once, and it is then read only once.
	_, err, _ = b.catalog.verifications.Do(fmt.Sprintf("%p", b.entry), func() (any, error) {
		return nil, b.catalog.Verify(b.entry, format.FileSet{Parent: b.Dir, Dir: format.ImageDir, Files: m.Files}.Verify)
	})
	return err
}

// RetainBase keeps a base, which need not be on this machine yet, until ReleaseBase.
func (c *Catalog) RetainBase(id format.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.baseRefs[id]++
}

// ReleaseBase ends one RetainBase, and removes the hidden bases that are no longer needed.
func (c *Catalog) ReleaseBase(id format.ID) {
	c.mu.Lock()
	decrement(c.baseRefs, id)
	c.mu.Unlock()
	_ = c.collectBases() // The next call tries again.
}

// HasHidden reports whether there is a hidden copy of a base.
func (c *Catalog) HasHidden(id format.ID) bool { return staging.Exists(c.hiddenPath(id)) }

// AddHidden makes a verified directory the hidden copy of a base, in place of any damaged one. The caller retains the base.
func (c *Catalog) AddHidden(id format.ID, dir string, verified []format.Stamp) error {
	c.mu.Lock()
	damaged, err := c.config.Staging.Trash(c.hiddenPath(id))
	if err == nil {
		err = os.Rename(dir, c.hiddenPath(id))
	}
	if err == nil {
		c.hidden[id] = &Entry{ID: id, Whole: true, verified: verified}
	}
	c.mu.Unlock()
	return errors.Join(err, os.RemoveAll(damaged))
}

// hiddenIDLocked returns the ID under which a snapshot that is being deleted must be kept as a base, or "".
func (c *Catalog) hiddenIDLocked(e *Entry) format.ID {
	if !e.Whole {
		return ""
	}
	if e.ID != "" {
		if c.hidden[e.ID] == nil && c.neededLocked(e.ID) {
			return e.ID
		}
		return ""
	}
	// Its manifest is damaged, so its ID is taken from a snapshot that needs a base of this name and has no hidden one.
	for id := range c.baseRefs {
		if id.Name() == e.Name && c.hidden[id] == nil {
			return id
		}
	}
	return ""
}

// neededLocked is true of every base while a manifest cannot be read. That snapshot may turn out to need any of them,
// once it is repaired or Sluice is upgraded.
func (c *Catalog) neededLocked(id format.ID) bool { return c.baseRefs[id] > 0 || c.unknownBases > 0 }

func (c *Catalog) scanBases() error {
	if err := os.MkdirAll(c.config.BasesDir, 0o700); err != nil {
		return err
	}
	dirs, failures := os.ReadDir(c.config.BasesDir)
	for _, dir := range dirs {
		id := format.ID(dir.Name())
		if _, _, err := format.ReadManifestIn(c.hiddenPath(id)); id.Valid() && !errors.Is(err, format.ErrNewerFormat) {
			c.hidden[id] = &Entry{ID: id, Whole: true}
			// A crash may have come between the hiding of the base and the release of its packs.
			failures = errors.Join(failures, c.config.Packs.Release(c.hiddenPath(id)))
		}
	}
	return failures
}

// collectBases removes the hidden bases that nothing needs.
func (c *Catalog) collectBases() (err error) {
	var trash []string
	c.mu.Lock()
	for id := range c.hidden {
		if c.neededLocked(id) {
			continue
		}
		path, failure := c.config.Staging.Trash(c.hiddenPath(id))
		if err = errors.Join(err, failure); failure == nil {
			trash = append(trash, path)
			delete(c.hidden, id)
		}
	}
	c.mu.Unlock()
	for _, path := range trash {
		err = errors.Join(err, c.RemoveDir(path))
	}
	return err
}
