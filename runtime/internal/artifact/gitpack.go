package artifact

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/idxfile"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

const (
	// maxGitObject bounds one object, since each is held in memory.
	maxGitObject = 128 << 20
	// historyFactor is how many times the limits a pack may hold, since some servers can only send all of history.
	historyFactor = 4
)

// openPack indexes a pack. The index comes from hashing each object, so an object found by its ID is verified.
func openPack(file *downloaded, limits Limits) (*packfile.Packfile, error) {
	if err := measurePack(packfile.NewScanner(file.fromStart()), limits); err != nil {
		return nil, err
	}
	indexer := &packIndexer{seen: map[plumbing.Hash]bool{}}
	parser, err := packfile.NewParser(packfile.NewScanner(file.fromStart()), indexer)
	if err != nil {
		return nil, err
	}
	if _, err := parser.Parse(); err != nil {
		return nil, err
	}
	index, err := indexer.Index()
	if err != nil {
		return nil, err
	}
	return packfile.NewPackfile(index, nil, packFile{file}, 0), nil
}

// measurePack checks the sizes that a pack declares, in constant memory, before anything is allocated for them. The
// parser holds objects to those sizes.
func measurePack(scanner *packfile.Scanner, limits Limits) error {
	_, count, err := scanner.Header()
	if err != nil {
		return err
	}
	if most := historyFactor * int64(limits.Entries); int64(count) > most {
		return &InvalidError{fmt.Sprintf("the server's pack has more than the limit of %d objects", most)}
	}
	left := uint64(historyFactor * limits.Bytes)
	spend := func(size uint64) error {
		if size > maxGitObject {
			return &InvalidError{"a file in the repository is larger than the limit of " + byteSize(maxGitObject)}
		}
		if size > left {
			return &InvalidError{"the server's pack unpacks to more than the limit of " + byteSize(historyFactor*limits.Bytes)}
		}
		left -= size
		return nil
	}
	for range count {
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return err
		}
		if err := spend(uint64(header.Length)); err != nil {
			return err
		}
		var head deltaHead
		if _, _, err := scanner.NextObject(&head); err != nil {
			return err
		}
		if header.Type.IsDelta() {
			size, err := head.resultSize()
			if err == nil {
				err = spend(size)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// deltaHead keeps the start of what is written to it. A delta starts with the sizes of its base and of its result.
type deltaHead []byte

func (d *deltaHead) Write(p []byte) (int, error) {
	*d = append(*d, p[:min(len(p), 2*binary.MaxVarintLen64-len(*d))]...)
	return len(p), nil
}

func (d *deltaHead) resultSize() (uint64, error) {
	if _, skip := binary.Uvarint(*d); skip > 0 {
		if size, n := binary.Uvarint((*d)[skip:]); n > 0 {
			return size, nil
		}
	}
	return 0, errors.New("a delta has no valid size")
}

// packIndexer refuses an object that appears twice: one copy could be a delta against itself, which cannot be read.
type packIndexer struct {
	idxfile.Writer
	seen map[plumbing.Hash]bool
}

func (p *packIndexer) OnInflatedObjectContent(id plumbing.Hash, offset int64, crc uint32, content []byte) error {
	if p.seen[id] {
		return fmt.Errorf("object %s appears twice", id)
	}
	p.seen[id] = true
	return p.Writer.OnInflatedObjectContent(id, offset, crc, content)
}

// packFile is a download in the shape of the read-only file that go-git expects.
type packFile struct{ *downloaded }

func (p packFile) Name() string            { return p.file.Name() }
func (packFile) Write([]byte) (int, error) { return 0, fs.ErrPermission }
func (packFile) Truncate(int64) error      { return fs.ErrPermission }
func (packFile) Lock() error               { return errors.ErrUnsupported }
func (packFile) Unlock() error             { return errors.ErrUnsupported }
