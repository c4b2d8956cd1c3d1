package image

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// The contents of a stored layer's directory.
const (
	// layerFiles holds each regular file, with its owner, mode, times and attributes, under the number of its entry. What
	// an entry's name means depends on the layers below, so the names are only in layerHeaders.
	layerFiles = "files"
	// layerHeaders holds the header of every entry, in order. It is gob, since names need not be UTF-8.
	layerHeaders = "headers"
	// layerSummary holds a summary.
	layerSummary = "summary"
)

const xattrPrefix = "SCHILY.xattr."

// storedLayer is an extracted layer. Roots hold hard links to its files, so nothing may ever change one.
type storedLayer struct {
	dir string
	summary
}

type summary struct {
	// StreamBytes is the length of the uncompressed layer.
	StreamBytes int64 `json:"streamBytes"`
	// Checksum is what storedLayer.checksum returned after the extraction.
	Checksum string `json:"checksum"`
}

// entry is a header, and its place in its layer.
type entry struct {
	number int
	*tar.Header
}

// extractLayer stores a tar stream in dir, which it creates.
func extractLayer(ctx context.Context, dir string, room *budget, stream io.Reader) (*storedLayer, error) {
	l := &storedLayer{dir: dir}
	if err := os.MkdirAll(filepath.Join(dir, layerFiles), 0o700); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(dir, layerHeaders))
	if err != nil {
		return nil, err
	}
	stream = observedReader{stream, func(n int) error {
		l.StreamBytes += int64(n)
		return nil
	}}
	headers := bufio.NewWriter(file)
	err = l.extract(ctx, room, stream, gob.NewEncoder(headers))
	if err == nil {
		err = headers.Flush()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if _, err := io.Copy(io.Discard, stream); err != nil { // What follows the archive counts towards the limit too.
		return nil, err
	}
	if l.Checksum, err = l.checksum(ctx); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(l.summary)
	if err != nil {
		return nil, err
	}
	return l, os.WriteFile(filepath.Join(dir, layerSummary), encoded, 0o600)
}

func (l *storedLayer) extract(ctx context.Context, room *budget, stream io.Reader, headers *gob.Encoder) error {
	number, writing := -1, ""
	_, err := archive.Apply(ctx, filepath.Join(l.dir, layerFiles), room.disk.Reader(stream), archive.WithFilter(func(header *tar.Header) (bool, error) {
		number, writing = number+1, ""
		if _, _, err := entryName(header); err != nil {
			return false, err
		}
		if err := room.charge(header, 1); err != nil {
			return false, err
		}
		header.ModTime, header.AccessTime, header.ChangeTime = header.ModTime.UTC(), header.AccessTime.UTC(), header.ChangeTime.UTC()
		if err := headers.Encode(header); err != nil || !hasFile(header) {
			return false, err
		}
		writing, header.Name = header.Name, strconv.Itoa(number)
		return true, room.disk.Check(diskspace.Amount{Bytes: header.Size, Inodes: 1})
	}))
	if err != nil && writing != "" {
		return fmt.Errorf("at or after %q: %w", writing, err)
	}
	return err
}

// hasFile reports whether a stored layer keeps a file for an entry.
func hasFile(header *tar.Header) bool {
	return header.Typeflag == tar.TypeReg && !strings.HasPrefix(filepath.Base(header.Name), whiteoutPrefix)
}

// openLayer returns the layer in dir, or nil unless it is there and as it was extracted. A restored backup may lack
// files, owners or attributes, and a new image must not inherit that.
func openLayer(ctx context.Context, dir string) *storedLayer {
	recorded, err := readRecord[summary](filepath.Join(dir, layerSummary))
	if err != nil {
		return nil
	}
	l := &storedLayer{dir: dir, summary: recorded}
	if sum, err := l.checksum(ctx); err != nil || sum != l.Checksum {
		return nil
	}
	return l
}

func (l *storedLayer) filePath(e entry) string {
	return filepath.Join(l.dir, layerFiles, strconv.Itoa(e.number))
}

// entries yields the layer's entries in order, and ends after the first error.
func (l *storedLayer) entries() iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		file, err := os.Open(filepath.Join(l.dir, layerHeaders))
		if err != nil {
			yield(entry{}, err)
			return
		}
		defer file.Close()
		headers := gob.NewDecoder(file)
		for number := 0; ; number++ {
			e := entry{number, new(tar.Header)}
			if err := headers.Decode(e.Header); errors.Is(err, io.EOF) || !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// checksum covers the headers, and the metadata of the files. Reading their content would take as long as extracting it.
func (l *storedLayer) checksum(ctx context.Context) (string, error) {
	sum := sha256.New()
	headers, err := os.Open(filepath.Join(l.dir, layerHeaders))
	if err != nil {
		return "", err
	}
	defer headers.Close()
	if _, err := io.Copy(sum, headers); err != nil {
		return "", err
	}
	value := make([]byte, 64<<10) // The most that Linux allows.
	for e, err := range l.entries() {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
		if !hasFile(e.Header) {
			continue
		}
		var stat unix.Stat_t
		path := l.filePath(e)
		if err := unix.Lstat(path, &stat); err != nil {
			return "", &os.PathError{Op: "lstat", Path: path, Err: err}
		}
		fmt.Fprintln(sum, stat.Mode, stat.Uid, stat.Gid, stat.Size, stat.Mtim.Sec, stat.Mtim.Nsec)
		for _, name := range xattrNames(e.Header) {
			// An attribute that the file system refused is absent every time.
			if n, err := unix.Lgetxattr(path, name, value); err == nil {
				fmt.Fprintf(sum, "%q %q\n", name, value[:n])
			}
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// xattrNames returns the sorted names of a header's extended attributes.
func xattrNames(header *tar.Header) (names []string) {
	for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok {
			names = append(names, name)
		}
	}
	return names
}
