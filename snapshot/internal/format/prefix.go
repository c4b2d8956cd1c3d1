package format

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	followStep = 1 << 20
	followPoll = 5 * time.Millisecond
)

// Prefix is the checksum of the start of a file, taken while the rest is written. Hashing is the longest step of a large
// snapshot, and one file cannot be hashed on several processors.
type Prefix struct {
	size int64
	sum  hash.Hash
	// crc tells, far sooner than sum could, whether a write came after the read. gVisor writes in order, but does not promise to.
	crc hash.Hash32
}

// NewPrefix returns an empty prefix.
func NewPrefix() *Prefix { return &Prefix{sum: sha256.New(), crc: crc32.NewIEEE()} }

// Follow extends the prefix as the file grows, until ctx ends. The file need not exist yet. Measure reports its errors.
func (p *Prefix) Follow(ctx context.Context, path string) {
	buffer := make([]byte, 64<<10)
	for ctx.Err() == nil {
		if !p.extend(path, buffer) {
			select {
			case <-ctx.Done():
			case <-time.After(followPoll):
			}
		}
	}
}

func (p *Prefix) extend(path string, buffer []byte) (extended bool) {
	if info, err := os.Stat(path); err != nil || info.Size() < p.size+followStep {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	read, _ := io.CopyBuffer(io.MultiWriter(p.sum, p.crc), io.NewSectionReader(file, p.size, followStep), buffer)
	p.size += read
	return read > 0
}

// Measure returns the name, size and checksum of the complete file. It starts again if the prefix is no longer the file's.
// It can be called once.
func (p *Prefix) Measure(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	var group errgroup.Group
	var checked, rest int64
	crc := crc32.NewIEEE()
	group.Go(func() (err error) {
		checked, err = io.Copy(crc, io.NewSectionReader(file, 0, p.size))
		return err
	})
	group.Go(func() (err error) {
		rest, err = io.Copy(p.sum, io.NewSectionReader(file, p.size, math.MaxInt64))
		return err
	})
	if err := group.Wait(); err != nil {
		return File{}, err
	}
	if checked != p.size || crc.Sum32() != p.crc.Sum32() {
		return Measure(path)
	}
	return File{Name: filepath.Base(path), Size: p.size + rest, SHA256: hex.EncodeToString(p.sum.Sum(nil))}, nil
}
