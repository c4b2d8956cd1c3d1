package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive"
)

// PlainUnpack writes uncompressed layers into a new root one after the other, and shares nothing. It defines the tree
// that a store must assemble.
func PlainUnpack(ctx context.Context, root string, layers [][]byte) error {
	if err := errors.Join(os.Mkdir(root, 0o755), os.Chmod(root, 0o755)); err != nil {
		return err
	}
	for _, layer := range layers {
		err := applyRemovals(ctx, root, func(yield func(entry, error) bool) {
			for headers := tar.NewReader(bytes.NewReader(layer)); ; {
				if header, err := headers.Next(); errors.Is(err, io.EOF) || !yield(entry{Header: header}, err) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
		var marked []string
		_, err = archive.Apply(ctx, root, bytes.NewReader(layer), archive.WithFilter(func(header *tar.Header) (bool, error) {
			name, marker, err := entryName(header)
			if marker {
				marked = append(marked, filepath.Dir(name))
				return false, nil
			}
			return true, errors.Join(err, applyRootEntry(root, header))
		}))
		for _, dir := range marked {
			err = errors.Join(err, makeMarkedDirectory(root, dir))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
