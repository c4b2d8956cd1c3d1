package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// baseID is NAME@DIGEST, a snapshot's name and its manifest's digest. A name can be used again, and this cannot.
type baseID string

func newBaseID(name, digest string) baseID { return baseID(name + "@" + digest) }

func (id baseID) name() string {
	name, _, _ := strings.Cut(string(id), "@")
	return name
}

func (id baseID) digest() string {
	_, digest, _ := strings.Cut(string(id), "@")
	return digest
}

func (id baseID) valid() bool {
	sum, err := hex.DecodeString(id.digest())
	return err == nil && len(sum) == sha256.Size && ValidateName(id.name()) == nil
}

// base is a whole snapshot that is kept, under its name or hidden, until close.
type base struct {
	id    baseID
	store *Store
	dir   *os.Root
	entry *entry
}

func (s *Store) hiddenPath(id baseID) string { return filepath.Join(s.dir, basesDir, string(id)) }

// openBase finds a base on this machine. It does not check it.
func (s *Store) openBase(id baseID) (*base, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, path := s.hidden[id], s.hiddenPath(id)
	if e == nil {
		// One whose manifest is damaged still has its pages, and what is made of them is checked.
		if e, path = s.entries[id.name()], s.path(id.name()); e == nil || !e.whole || e.id != id && e.id != "" {
			return nil, ErrNotFound
		}
	}
	dir, err := os.OpenRoot(path)
	if errors.Is(err, os.ErrNotExist) {
		err = ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	s.needed[id]++
	return &base{id: id, store: s, dir: dir, entry: e}, nil
}

func (b *base) close() {
	if b != nil {
		b.dir.Close()
		b.store.letGo(b.id)
	}
}

// KeepBase keeps the bytes of a Snapshot.Base on this machine until release, for a sandbox whose next snapshot is to be
// stored against it. It does not touch the disk, though release, which can be repeated, may remove files.
func (s *Store) KeepBase(base string) (release func()) {
	s.hold(baseID(base))
	return sync.OnceFunc(func() { s.letGo(baseID(base)) })
}

// hold keeps a base, which need not be here yet, until letGo.
func (s *Store) hold(id baseID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needed[id]++
}

func (s *Store) letGo(id baseID) {
	s.mu.Lock()
	decrement(s.needed, id)
	s.mu.Unlock()
	_ = s.collectBases() // What is left is collected by the next call.
}

// verify checks the base against its manifest, and returns its files.
func (b *base) verify() (folder, error) {
	m, digest, err := readManifest(b.dir)
	if err != nil {
		return folder{}, err
	}
	if digest != b.id.digest() {
		return folder{}, fmt.Errorf("%w: %s is another snapshot's", ErrDamaged, manifestFile)
	}
	image := folder{b.dir, imageDir, m.Files}
	// Many actors of one base may be suspended at once, and then share one reading of it.
	_, err, _ = b.store.flights.Do(fmt.Sprintf("verify %p", b.entry), func() (any, error) {
		return nil, b.store.recheck(b.entry, image.verify)
	})
	return image, err
}

// pages opens the base's file of a name. It returns nil where there is no base, or no such file.
func (b *base) pages(name string) (_ *io.SectionReader, done func(), err error) {
	if b == nil {
		return nil, func() {}, nil
	}
	file, err := b.dir.Open(filepath.Join(imageDir, name))
	if errors.Is(err, os.ErrNotExist) {
		return nil, func() {}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return io.NewSectionReader(file, 0, info.Size()), func() { file.Close() }, nil
}

// hideAs returns the id under which a snapshot that is being deleted must be kept, or "". It needs s.mu.
func (s *Store) hideAs(e *entry) baseID {
	if !e.whole {
		return ""
	}
	if e.id != "" {
		if s.hidden[e.id] == nil && s.wanted(e.id) {
			return e.id
		}
		return ""
	}
	// With its manifest damaged, it is known by the deltas that name it and have no other base.
	for id := range s.needed {
		if id.name() == e.name && s.hidden[id] == nil {
			return id
		}
	}
	return ""
}

// wanted needs s.mu. A snapshot that cannot be read may need any base, once it is mended or Sluice is upgraded.
func (s *Store) wanted(id baseID) bool { return s.needed[id] > 0 || s.opaque > 0 }

// scanBases lists the hidden bases of a store that is not yet in use.
func (s *Store) scanBases() error {
	dirs, err := os.ReadDir(filepath.Join(s.dir, basesDir))
	for _, dir := range dirs {
		id := baseID(dir.Name())
		if _, _, err := readManifestIn(s.hiddenPath(id)); id.valid() && !errors.Is(err, ErrNewerFormat) {
			s.hidden[id] = &entry{id: id, whole: true}
		}
	}
	return err
}

// collectBases removes the hidden bases that nothing needs.
func (s *Store) collectBases() (err error) {
	var doomed []string
	s.mu.Lock()
	for id := range s.hidden {
		if s.wanted(id) {
			continue
		}
		path, failure := s.condemn(s.hiddenPath(id))
		if err = errors.Join(err, failure); failure == nil {
			doomed = append(doomed, path)
			delete(s.hidden, id)
		}
	}
	s.mu.Unlock()
	for _, path := range doomed {
		err = errors.Join(err, s.discard(path))
	}
	return err
}
