package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/runtime/internal/decompress"
)

// archiveSource reads the output of docker save. Such an archive need not hold a manifest, so its digest is that of
// the image's configuration: Docker's image ID.
type archiveSource struct {
	ref   reference.Reference
	image v1.Image
}

func (a *archiveSource) resolve(ctx context.Context) (v1.Hash, error) {
	info, err := os.Stat(a.ref.Location)
	if err != nil {
		return v1.Hash{}, fmt.Errorf("%w; check the path", err)
	}
	if !info.Mode().IsRegular() {
		return v1.Hash{}, fmt.Errorf("%s is not a regular file; use oci: for a layout, or dir: for a root file system", a.ref.Location)
	}
	opener := func() (io.ReadCloser, error) { return openArchive(ctx, a.ref.Location) }
	if a.image, err = tarball.Image(opener, nil); err != nil {
		if manifest, _ := tarball.LoadManifest(opener); len(manifest) > 1 {
			return v1.Hash{}, fmt.Errorf("the archive holds %d images; save just one", len(manifest))
		}
		return v1.Hash{}, fmt.Errorf("%s is not a complete Docker archive (%w); make one with docker save", a.ref.Location, err)
	}
	digest, err := a.image.ConfigName()
	if err == nil && a.ref.Digest != "" && digest.String() != a.ref.Digest {
		err = errors.New("the archive now holds a different image; restore it, or leave out the digest")
	}
	return digest, err
}

func (a *archiveSource) load(context.Context, v1.Hash) (*content, error) {
	rawConfig, err := a.image.RawConfigFile()
	if err != nil {
		return nil, err
	}
	c, err := parseConfig(rawConfig)
	if err != nil {
		return nil, err
	}
	c.stamp = stamp(a.ref)
	for i, l := range c.layers {
		c.layers[i].open = func(context.Context) (io.ReadCloser, error) {
			stored, err := a.image.LayerByDiffID(l.diffID)
			if err != nil {
				return nil, err
			}
			return stored.Uncompressed()
		}
	}
	return c, nil
}

// openArchive returns an archive's tar stream. That of a plain archive can seek, so finding a member is quick.
func openArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	head := make([]byte, 4)
	if n, _ := file.ReadAt(head, 0); !decompress.Detect(head[:n]) {
		return file, nil
	}
	stream, err := decompress.Reader(observedReader{file, func(int) error { return ctx.Err() }})
	if err != nil {
		file.Close()
		return nil, err
	}
	return compressedArchive{stream, file}, nil
}

type compressedArchive struct {
	io.ReadCloser
	file *os.File
}

func (c compressedArchive) Close() error {
	return errors.Join(c.ReadCloser.Close(), c.file.Close())
}
