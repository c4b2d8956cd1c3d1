package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

const tagAnnotation = "org.opencontainers.image.ref.name"

// Layout is the directory of an OCI image layout.
type Layout string

// Resolve returns the digest that a tag names. With no tag, the layout must hold just one image.
func (l Layout) Resolve(tag string) (v1.Hash, error) {
	manifests, err := l.index()
	if err != nil {
		return v1.Hash{}, err
	}
	var tags []string
	var matches []v1.Descriptor
	for _, m := range manifests {
		name := m.Annotations[tagAnnotation]
		name = name[strings.LastIndex(name, ":")+1:] // Some tools write a whole image name here.
		if name != "" && !slices.Contains(tags, name) {
			tags = append(tags, name)
		}
		if tag == "" || tag == name {
			matches = append(matches, m)
		}
	}
	switch {
	case len(manifests) == 0:
		return v1.Hash{}, errors.New("the layout holds no image")
	case len(matches) == 0 && len(tags) == 0:
		return v1.Hash{}, fmt.Errorf("the layout has no tags; leave out %q", ":"+tag)
	case len(matches) == 0:
		return v1.Hash{}, fmt.Errorf("the layout has no tag %q; choose from %s", tag, summarize(tags))
	case !slices.ContainsFunc(matches, func(m v1.Descriptor) bool { return m.Digest != matches[0].Digest }):
		return matches[0].Digest, nil
	case tag == "" && len(tags) > 1:
		return v1.Hash{}, fmt.Errorf("the layout has several tags (%s); choose one with oci:DIR:TAG", summarize(tags))
	case slices.ContainsFunc(matches, func(m v1.Descriptor) bool { return m.Platform == nil }):
		return v1.Hash{}, errors.New("the layout holds several images; choose one with oci:DIR:TAG or oci:DIR@sha256:DIGEST")
	}
	return selectPlatform(matches)
}

func (l Layout) index() ([]v1.Descriptor, error) {
	if _, err := os.Stat(string(l)); err != nil {
		return nil, fmt.Errorf("%w; check the path", err)
	}
	index, err := layout.Path(l).ImageIndex()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%s is not an OCI layout, since it has no index.json; "+
			"use dir: for a root file system, or docker-archive: for the output of docker save", string(l))
	}
	if err != nil {
		return nil, err
	}
	parsed, err := index.IndexManifest()
	if err != nil {
		return nil, fmt.Errorf("the layout's index.json is malformed: %w", err)
	}
	return parsed.Manifests, nil
}

func (l Layout) manifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	r, err := l.blob(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readDocument(r)
}

func (l Layout) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	r, err := layout.Path(l).Blob(digest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not hold %s; export the image again", string(l), digest)
	}
	return r, err
}
