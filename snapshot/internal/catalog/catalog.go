// Package catalog owns the snapshots on this machine: which exist, what each depends on, and when their bytes may be
// removed. All that it keeps in memory is derived from the disk, so no crash can leave it wrong.
package catalog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unique"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/sluice-dev/sluice/snapshot/internal/artifacts"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/imagecache"
	"github.com/sluice-dev/sluice/snapshot/internal/packs"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// Config is what a Catalog works with.
type Config struct {
	// Dir has a directory for each snapshot. BasesDir has the hidden bases.
	Dir, BasesDir string
	Staging       staging.Area
	// A snapshot's cached image and its references to artifacts and packs are removed with it.
	Images    *imagecache.Cache
	Artifacts *artifacts.Sets
	Packs     *packs.Pool
}

// Catalog is a directory of snapshots. Each appears and disappears by a rename, so a crash leaves it whole or absent.
type Catalog struct {
	config        Config
	verifications singleflight.Group

	// mu guards what follows, and is held across the rename that goes with each change.
	mu      sync.Mutex
	entries map[string]*Entry
	// hidden has the whole snapshots that have no name here, and are kept as the bases of others.
	hidden map[format.ID]*Entry
	// baseRefs counts the snapshots and the operations that depend on each base.
	baseRefs map[format.ID]int
	// packRefs counts the snapshots that have each pack.
	packRefs map[unique.Handle[format.Pack]]int
	// unknownBases counts the entries with unknownBase.
	unknownBases int
	// parsed are the entries whose manifests are in memory, the longest there first.
	parsed []*Entry
	pins   map[string]int
}

// Open reads every manifest, and removes what an earlier process had not finished deleting.
func Open(config Config) (*Catalog, error) {
	c := &Catalog{
		config: config, entries: map[string]*Entry{}, hidden: map[format.ID]*Entry{},
		baseRefs: map[format.ID]int{}, packRefs: map[unique.Handle[format.Pack]]int{}, pins: map[string]int{},
	}
	for _, step := range []func() error{c.scan, c.scanBases, c.scanImages, c.collectBases} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	// A snapshot that cannot be read may refer to artifacts in a way that this release does not know.
	if c.unknownBases > 0 {
		return c, nil
	}
	return c, config.Artifacts.Collect()
}

func (c *Catalog) scan() error {
	names, err := c.Names()
	var group errgroup.Group
	group.SetLimit(4 * runtime.NumCPU())
	for _, name := range names {
		group.Go(func() error {
			// The error of a manifest that cannot be read is reported when its snapshot is loaded.
			if e, _ := c.readEntry(name); e != nil {
				e.manifest = nil
				c.mu.Lock()
				defer c.mu.Unlock()
				c.addLocked(e)
			}
			return nil
		})
	}
	return errors.Join(err, group.Wait())
}

// scanImages keeps the cached images that still have a snapshot. None is used before it has been verified.
func (c *Catalog) scanImages() error {
	images, err := c.config.Images.OnDisk()
	for _, image := range images {
		switch e := c.entries[image.Name()]; {
		case e == nil || e.Whole:
			err = errors.Join(err, os.RemoveAll(c.config.Images.Path(image.Name())))
		case !e.newer:
			c.config.Images.Adopt(e.Name)
		}
	}
	return err
}

// Path returns the directory of a snapshot.
func (c *Catalog) Path(name string) string { return filepath.Join(c.config.Dir, name) }

// Names lists the snapshots, in order.
func (c *Catalog) Names() ([]string, error) {
	entries, err := os.ReadDir(c.config.Dir)
	if err != nil {
		return nil, fmt.Errorf("list snapshots: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Add renames a finished directory to the entry's name. It does not sync the rename.
func (c *Catalog) Add(e *Entry, dir string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := os.Rename(dir, c.Path(e.Name))
	if errors.Is(err, os.ErrExist) {
		return format.ErrExists
	}
	if err == nil {
		c.addLocked(e)
	}
	return err
}

// Replace is Add in place of a damaged snapshot, which stays unless the new directory passes verification.
func (c *Catalog) Replace(e *Entry, dir string) error {
	stored, files := e.manifest.Stored()
	if _, err := format.VerifyIn(dir, stored, files, e.verified); err != nil {
		return err
	}
	return c.ReplaceUnverified(e, dir)
}

// ReplaceUnverified is Replace for a directory that need not have the snapshot's memory.
func (c *Catalog) ReplaceUnverified(e *Entry, dir string) error {
	// If the name now belongs to another snapshot, the old one may still be needed as a base.
	if err := c.deleteIf(e.Name, func(old *Entry) bool { return old.ID != "" && old.ID != e.ID }); err != nil {
		return err
	}
	c.mu.Lock()
	damaged, err := c.config.Staging.Trash(c.Path(e.Name))
	if err != nil {
		c.mu.Unlock()
		return err
	}
	if err = os.Rename(dir, c.Path(e.Name)); err == nil {
		c.addLocked(e)
	}
	c.mu.Unlock()
	return errors.Join(err, c.RemoveDir(damaged))
}

// RemoveDir removes a snapshot's directory that is not in the catalog, and the artifacts and packs that only it has.
func (c *Catalog) RemoveDir(dir string) error {
	return errors.Join(c.config.Packs.Release(dir), c.config.Artifacts.RemoveOwner(dir))
}

// Delete removes a snapshot, or hides it if it is needed as a base. Deleting what is gone succeeds.
func (c *Catalog) Delete(name string) error {
	return c.deleteIf(name, func(*Entry) bool { return true })
}

// deleteIf calls condition under c.mu.
func (c *Catalog) deleteIf(name string, condition func(*Entry) bool) error {
	if _, _, err := c.Lookup(name); errors.Is(err, format.ErrNewerFormat) {
		return err
	}
	c.mu.Lock()
	e := c.entries[name]
	if e == nil || !condition(e) {
		c.mu.Unlock()
		return nil
	}
	hidden, moved := c.hiddenIDLocked(e), c.config.Staging.NewPath()
	if hidden != "" {
		moved = c.hiddenPath(hidden)
	}
	if err := os.Rename(c.Path(name), moved); err != nil {
		c.mu.Unlock()
		return err
	}
	if hidden != "" {
		c.hidden[hidden] = e
	}
	image, err := c.config.Images.Evict(name)
	c.removeLocked(name)
	c.mu.Unlock()

	if hidden != "" {
		// Each snapshot that depends on the base has its own references to artifacts and packs.
		return errors.Join(err, c.config.Artifacts.Release(moved), c.config.Packs.Release(moved))
	}
	return errors.Join(err, os.RemoveAll(image), c.RemoveDir(moved), c.collectBases())
}

// CacheImage moves a directory of verified files into the image cache, unless their snapshot has been deleted meanwhile.
func (c *Catalog) CacheImage(e *Entry, dir string, verified []format.Stamp) error {
	var bytes int64
	for _, stamp := range verified {
		bytes += stamp.Size()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if current := c.entries[e.Name]; current == nil || current.ID != e.ID {
		return format.ErrNotFound
	}
	added, err := c.config.Images.Add(e.Name, dir, bytes)
	if added {
		e.verified = verified
	}
	return err
}

func (c *Catalog) addLocked(e *Entry) {
	c.removeLocked(e.Name)
	c.entries[e.Name] = e
	for _, pack := range e.packs {
		c.packRefs[pack]++
	}
	if e.Base != "" {
		c.baseRefs[e.Base]++
	}
	if e.unknownBase {
		c.unknownBases++
	}
	if e.newer {
		// Nothing that belongs to a snapshot of a newer format is removed, not even its cached image.
		c.config.Images.Forget(e.Name)
	}
	if e.manifest != nil {
		c.keepManifestLocked(e)
	}
}

func (c *Catalog) removeLocked(name string) {
	e := c.entries[name]
	if e == nil {
		return
	}
	delete(c.entries, name)
	c.dropManifestLocked(e)
	for _, pack := range e.packs {
		decrement(c.packRefs, pack)
	}
	if e.Base != "" {
		decrement(c.baseRefs, e.Base)
	}
	if e.unknownBase {
		c.unknownBases--
	}
}

func decrement[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}

// NewPackBytes adds up the packs of a manifest that no snapshot in the catalog has.
func (c *Catalog) NewPackBytes(m *format.Manifest) (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pack := range m.Packs() {
		if c.packRefs[unique.Make(pack)] == 0 {
			bytes += pack.Size
		}
	}
	return bytes
}

// RunscBuilds names the runsc versions that the snapshots need. With an error the list may be incomplete.
func (c *Catalog) RunscBuilds() (builds []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.ID == "" {
			err = fmt.Errorf("the manifest of snapshot %s cannot be read, so its runsc build is not known", e.Name)
		}
		if e.runsc != "" && !slices.Contains(builds, e.runsc) {
			builds = append(builds, e.runsc)
		}
	}
	slices.Sort(builds)
	return builds, err
}
