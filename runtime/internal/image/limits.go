package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// Limits bounds what one image unpacks to, as the sum over its layers. A zero field takes its default.
type Limits struct {
	// Bytes bounds the size of the files, and that of the uncompressed layers. The default is 128 GiB.
	Bytes int64
	// Entries bounds the number of files, directories and links. The default is 2,000,000.
	Entries int64
}

// metadataPerEntry bounds the average length of an entry's names and attributes, which stay in memory until its layer ends.
const metadataPerEntry = 256

func (l Limits) withDefaults() Limits {
	return Limits{Bytes: cmp.Or(l.Bytes, 128<<30), Entries: cmp.Or(l.Entries, 2_000_000)}
}

// usage is what counts towards the limits.
type usage struct {
	FileBytes     int64 `json:"fileBytes"`
	StreamBytes   int64 `json:"streamBytes"`
	MetadataBytes int64 `json:"metadataBytes"`
	Entries       int64 `json:"entries"`
}

func (l Limits) check(used usage) error {
	switch most := l.Entries * metadataPerEntry; {
	case max(used.FileBytes, used.StreamBytes) > l.Bytes:
		return errors.New("the image unpacks to more than the limit of " + byteSize(l.Bytes))
	case used.MetadataBytes > most:
		return fmt.Errorf("the image's file names and attributes take more than the limit of %s", byteSize(most))
	case used.Entries > l.Entries:
		return fmt.Errorf("the image has more than the limit of %d files, directories and links", l.Entries)
	}
	return nil
}

// budget holds the unpack of one image to its limits and to the room on its disk.
type budget struct {
	limits Limits
	disk   diskspace.Disk
	usage
}

// admit charges an entry before any of it is written to root.
func (b *budget) admit(root string, header *tar.Header) error {
	made := 1 + missingParents(root, header.Name)
	if err := b.charge(header, made); err != nil {
		return err
	}
	return b.disk.Check(diskspace.Amount{Bytes: header.Size, Inodes: made})
}

// admitCopy charges a file that is about to be copied from a lower layer.
func (b *budget) admitCopy(size int64) error {
	b.FileBytes += size
	return cmp.Or(b.limits.check(b.usage), b.disk.Check(diskspace.Amount{Bytes: size, Inodes: 1}))
}

// charge holds an entry, and the number of files and directories that it makes, to the limits.
func (b *budget) charge(header *tar.Header, made int64) error {
	b.FileBytes += min(max(header.Size, 0), b.limits.Bytes+1) // A larger size could wrap the sum around.
	b.MetadataBytes += int64(len(header.Name) + len(header.Linkname))
	for key, value := range header.PAXRecords {
		b.MetadataBytes += int64(len(key) + len(value))
	}
	b.Entries += made
	return b.limits.check(b.usage)
}

// missingParents counts the directories that are made for an entry, since its layer does not list them.
func missingParents(root, name string) (count int64) {
	for dir := filepath.Dir(filepath.Join("/", name)); dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(root, dir)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		count++
	}
	return count
}

// meter charges an uncompressed layer as it is read, with what follows the end of its archive.
func (b *budget) meter(stream io.Reader) io.Reader {
	return observedReader{stream, func(n int) error {
		b.StreamBytes += int64(n)
		return b.limits.check(b.usage)
	}}
}

func byteSize(n int64) string {
	if n%(1<<30) == 0 {
		return fmt.Sprintf("%d GiB", n>>30)
	}
	return fmt.Sprintf("%d bytes", n)
}

// badLayerError is a failure that the same layer would cause again.
type badLayerError struct{ error }

func (e badLayerError) Unwrap() error { return e.error }

// entryErrors are what the kernel answers to an entry that makes no sense, such as a link to nothing.
var entryErrors = []syscall.Errno{
	syscall.ENOENT, syscall.ENOTDIR, syscall.EISDIR, syscall.EEXIST, syscall.ELOOP, syscall.EMLINK, syscall.ENAMETOOLONG,
	syscall.EINVAL, syscall.E2BIG, syscall.ERANGE, syscall.EPERM,
}

// blameLayer marks an error from applying a layer as the layer's fault, unless it is the machine's or the caller's.
func blameLayer(ctx context.Context, err error) error {
	errno, system := errors.AsType[syscall.Errno](err)
	if err == nil || ctx.Err() != nil || errors.As(err, new(mountError)) || system && !slices.Contains(entryErrors, errno) {
		return err
	}
	return badLayerError{err}
}
