package catalog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
	"unique"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// maxParsed bounds the manifests that stay in memory, at some 40 KiB each.
const maxParsed = 256

// Entry is what the catalog knows of a snapshot. Catalog.mu guards the fields after the blank line, and the others never
// change.
type Entry struct {
	Name string
	// ID is "" if the manifest cannot be read.
	ID    format.ID
	Whole bool
	// Base is the snapshot that its deltas depend on, if any.
	Base format.ID
	// unknownBase is set if the manifest cannot be read and the snapshot may have a base. newer is set if a later release
	// wrote it.
	unknownBase, newer bool
	runsc              string
	storedBytes        int64
	manifestStamps     [2]format.Stamp
	// packs are interned, as many snapshots have the same ones. storedBytes does not include them.
	packs []unique.Handle[format.Pack]

	// manifest is nil unless it was read recently.
	manifest *format.Manifest
	// verified are the stamps that the image had when it last matched its checksums.
	verified []format.Stamp
	// copyUsed is the last use of a snapshot that the bucket has too, and zero for any other.
	copyUsed time.Time
}

// NewEntry describes the snapshot in dir. verified are the stamps of its image, or nil if that has not been verified.
func NewEntry(name, digest, dir string, m *format.Manifest, verified []format.Stamp) *Entry {
	e := newEntry(name, digest, dir, m, format.ManifestStamps(dir))
	e.verified = verified
	return e
}

func newEntry(name, digest, dir string, m *format.Manifest, stamps [2]format.Stamp) *Entry {
	_, files := m.Stored()
	e := &Entry{
		Name: name, ID: format.NewID(name, digest), Whole: m.Whole(), Base: format.ID(m.Base), runsc: m.Runsc,
		storedBytes: format.SizeOf(files), manifestStamps: stamps, manifest: m,
	}
	for _, pack := range m.Packs() {
		e.packs = append(e.packs, unique.Make(pack))
	}
	if marker, err := os.Stat(filepath.Join(dir, copyMarker)); err == nil {
		e.copyUsed = marker.ModTime()
	}
	return e
}

// readEntry returns an entry even with an error, unless that is ErrNotFound.
func (c *Catalog) readEntry(name string) (*Entry, error) {
	dir := c.Path(name)
	// The stamps are taken first, so that a change during the read is noticed at the next use.
	stamps := format.ManifestStamps(dir)
	m, digest, err := format.ReadManifestIn(dir)
	switch {
	case err == nil:
		return newEntry(name, digest, dir, m, stamps), nil
	case errors.Is(err, format.ErrNotFound):
		return nil, err
	}
	newer := errors.Is(err, format.ErrNewerFormat)
	whole := !newer && staging.Exists(filepath.Join(dir, format.ImageDir))
	return &Entry{Name: name, Whole: whole, unknownBase: !whole, newer: newer, manifestStamps: stamps}, err
}

// Lookup returns a snapshot's entry and manifest. It reads the manifest only if that has changed or is not in memory.
func (c *Catalog) Lookup(name string) (*Entry, *format.Manifest, error) {
	if e, m, _ := c.Cached(name); m != nil {
		return e, m, nil
	}
	// Reading under the lock keeps a snapshot that is being deleted from coming back into the catalog.
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.readEntry(name)
	switch old := c.entries[name]; {
	case e == nil:
		c.removeLocked(name)
		return nil, nil, err
	case err == nil && old != nil && old.ID == e.ID && old.manifestStamps == e.manifestStamps:
		old.manifest = e.manifest
		c.keepManifestLocked(old)
		return old, old.manifest, nil
	}
	c.addLocked(e)
	return e, e.manifest, err
}

// Cached is Lookup that reads no file, and also returns the stamps that the image had when it was last verified. All
// three results are nil unless the manifest is in memory and unchanged on disk.
func (c *Catalog) Cached(name string) (e *Entry, m *format.Manifest, verified []format.Stamp) {
	c.mu.Lock()
	if e = c.entries[name]; e != nil {
		m, verified = e.manifest, e.verified
	}
	c.mu.Unlock()
	if m == nil || format.ManifestStamps(c.Path(name)) != e.manifestStamps {
		return nil, nil, nil
	}
	return e, m, verified
}

// Verify calls verify with the stamps from the last verification of an entry's image, and keeps its result for the next.
func (c *Catalog) Verify(e *Entry, verify func(trusted []format.Stamp) ([]format.Stamp, error)) error {
	c.mu.Lock()
	trusted := e.verified
	c.mu.Unlock()
	stamps, err := verify(trusted)
	c.mu.Lock()
	defer c.mu.Unlock()
	e.verified = stamps
	return err
}

// keepManifestLocked makes room for an entry's manifest by dropping the one that was read longest ago.
func (c *Catalog) keepManifestLocked(e *Entry) {
	if slices.Contains(c.parsed, e) {
		return
	}
	if c.parsed = append(c.parsed, e); len(c.parsed) > maxParsed {
		c.dropManifestLocked(c.parsed[0])
	}
}

func (c *Catalog) dropManifestLocked(e *Entry) {
	e.manifest = nil
	c.parsed = slices.DeleteFunc(c.parsed, func(other *Entry) bool { return other == e })
}
