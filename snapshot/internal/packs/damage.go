package packs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// damagedInfix is in the pool's name for a file in which a read has found damage: ID.damaged-INODE. The name is a hard
// link. So the finding lasts through a restart, and the inode's number is not given to another file while it counts.
const damagedInfix = ".damaged-"

// errFlawed is in the error for a file that has the right size and is known to be damaged. Some of its chunks may be intact.
var errFlawed = errors.New("has failed a checksum")

// damagedFiles has the inodes of the damaged files of each pack. It has its own lock, so that Pool.Check never waits for
// a writer.
type damagedFiles struct {
	mu     sync.Mutex
	inodes map[string][]uint64
}

func (d *damagedFiles) of(id string) []uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.inodes[id])
}

func (d *damagedFiles) add(id string, inode uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inodes == nil {
		d.inodes = map[string][]uint64{}
	}
	if !slices.Contains(d.inodes[id], inode) {
		d.inodes[id] = append(d.inodes[id], inode)
	}
}

func (d *damagedFiles) remove(id string, inode uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inodes[id] = slices.DeleteFunc(d.inodes[id], func(n uint64) bool { return n == inode }); len(d.inodes[id]) == 0 {
		delete(d.inodes, id)
	}
}

func (p *Pool) damagedPath(id string, inode uint64) string {
	return p.path(id + damagedInfix + strconv.FormatUint(inode, 10))
}

// inspect returns format.ErrDamaged if the file at path is missing, has the wrong size or is known to be damaged.
func (p *Pool) inspect(path string, want format.Pack) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, os.ErrNotExist):
		return damage(want.ID, "is missing")
	case err != nil:
		return err
	case info.Size() != want.Size || !info.Mode().IsRegular():
		return wrongSize(want, info.Size())
	case slices.Contains(p.damaged.of(want.ID), inode(info)):
		return fmt.Errorf("%w: pack %s %w", format.ErrDamaged, want.ID, errFlawed)
	}
	return nil
}

// noteDamage returns the error of a read from file. If that is format.ErrDamaged, it first keeps new trees from using
// the file.
func (p *Pool) noteDamage(readErr error, id string, file *os.File) error {
	if !errors.Is(readErr, format.ErrDamaged) {
		return readErr
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(readErr, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.damaged.add(id, inode(info))
	isFile := func(path string) bool {
		other, err := os.Lstat(path)
		return err == nil && os.SameFile(info, other)
	}
	for _, path := range []string{file.Name(), p.path(id)} {
		if isFile(path) {
			// Without this link the finding is forgotten at a restart, and the next read makes it again.
			_ = os.Link(path, p.damagedPath(id, inode(info)))
		}
	}
	if isFile(p.path(id)) {
		return errors.Join(readErr, p.dropLocked(id))
	}
	return readErr
}

// collectDamagedLocked frees the damaged files of a pack that no holder has.
func (p *Pool) collectDamagedLocked(id string) (err error) {
	for _, inode := range p.damaged.of(id) {
		if path := p.damagedPath(id, inode); unheld(path) {
			p.damaged.remove(id, inode)
			err = errors.Join(err, removeIfPresent(path))
		}
	}
	return err
}
