package tree

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// FromTar reads the archive that gVisor writes of its own overlay's upper layer, in which each directory is followed by its
// entries. gVisor cannot open a FIFO on the host, so those are left out.
func FromTar(stream io.Reader, sink Sink) (*Node, error) {
	var open []*Node
	var limits budget
	files := map[string]*Node{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && len(open) > 0 {
			break
		}
		if err != nil {
			return nil, err
		}
		names := strings.Split(strings.TrimSuffix(header.Name, "/"), "/")
		depth, name := len(names)-1, names[len(names)-1]
		n, err := nodeOf(header, archive, files[header.Linkname], sink)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%q: %w", header.Name, err)
		case len(open) == 0 && depth == 0 && n != nil && n.isDir():
			open = append(open, n)
			continue
		case depth == 0 || depth > len(open) || !validName(name):
			return nil, fmt.Errorf("%q is out of place", header.Name)
		case n == nil:
			continue
		}
		n.Name, open = strings.Clone(name), open[:depth]
		open[depth-1].Children = append(open[depth-1].Children, n)
		if limits.text += len(header.Name); n.isDir() {
			open = append(open, n)
		} else if files[header.Name] = n; header.Typeflag == tar.TypeLink && !n.isWhiteout() {
			first := files[header.Linkname]
			first.Link = cmp.Or(first.Link, uint64(len(files)))
			n.Link = first.Link
		}
		if err := limits.admit(n, depth); err != nil {
			return nil, err
		}
	}
	for node := range open[0].All() {
		slices.SortFunc(node.Children, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	}
	return open[0], nil
}

// nodeOf returns nil for an entry that is left out. linked is the earlier entry that a hard link names, or nil.
func nodeOf(header *tar.Header, content io.Reader, linked *Node, sink Sink) (n *Node, err error) {
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	n = &Node{Metadata: Metadata{uint32(header.Mode) & 0o7777, uint32(header.Uid), uint32(header.Gid), modified, modified}}
	switch kind := header.Typeflag; {
	case kind == tar.TypeLink && linked != nil:
		return linked.withChildren(nil), nil
	case kind == tar.TypeChar && header.Devmajor == 0 && header.Devminor == 0:
		return &Node{Metadata: Metadata{Mode: whiteoutMode}}, nil
	case kind == tar.TypeDir:
		n.Mode |= unix.S_IFDIR
	case kind == tar.TypeSymlink:
		n.Mode, n.Target = unix.S_IFLNK|0o777, header.Linkname
	case kind == tar.TypeReg:
		n.Mode, n.Size = n.Mode|unix.S_IFREG, header.Size
		n.Chunks, err = sparseChunks(sink, content)
	default:
		return nil, nil
	}
	for key, value := range header.PAXRecords {
		// gVisor writes ACLs in an encoding of its own, and does not support them on a host's files.
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok && name != redirectXattr && !strings.HasPrefix(name, "system.") {
			n.addXattr(name, value)
		}
	}
	return n, err
}

// sparseChunks stores a stream, with a hole for each block of zeros.
func sparseChunks(sink Sink, stream io.Reader) (chunks []Chunk, err error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var zeros [blockBytes]byte
	for offset, more := int64(0), true; more; {
		n, failed := io.ReadFull(stream, buf[:])
		if more = failed == nil; !more && !atEnd(failed) {
			return nil, failed
		}
		for start, end := 0, 0; start < n; start = end + blockBytes {
			for end = start; end < n && !bytes.Equal(buf[end:min(end+blockBytes, n)], zeros[:]); {
				end += blockBytes
			}
			if end == start {
				continue
			}
			if chunks, err = appendChunks(chunks, sink, bytes.NewReader(buf[start:min(end, n)]), offset+int64(start)); err != nil {
				return nil, err
			}
		}
		offset += int64(n)
	}
	return chunks, nil
}
