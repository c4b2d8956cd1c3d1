package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive"
)

// PlainUnpack writes uncompressed layers into a new root one after the other, and shares nothing. It defines the tree
// that an image must show.
func PlainUnpack(ctx context.Context, root string, layers [][]byte) error {
	if err := errors.Join(os.Mkdir(root, 0o755), os.Chmod(root, 0o755)); err != nil {
		return err
	}
	for _, layer := range layers {
		scanned, err := scanLayer(bytes.NewReader(layer), &budget{limits: Limits{}.withDefaults()})
		for _, r := range scanned.removals {
			err = errors.Join(err, r.apply(root))
		}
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
			if header.Typeflag == tar.TypeDir && name == "/" {
				err = errors.Join(os.Chown(root, header.Uid, header.Gid), os.Chmod(root, header.FileInfo().Mode()))
			}
			return true, err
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
