// Package oci reads verified OCI content from registries and layouts, for images and artifacts alike.
package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	// maxDocument bounds a manifest, an index or a configuration, which are held in memory.
	maxDocument = 16 << 20
	// maxNesting bounds how many indexes may lead to a manifest.
	maxNesting = 4
)

// Source holds content by digest. Read it through FindManifest, OpenBlob and ReadBlob, which verify what it returns.
type Source interface {
	manifest(ctx context.Context, digest v1.Hash) ([]byte, error)
	blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// ContentError means that a source answered, but with content that cannot be used. Trying again will not help.
type ContentError struct{ reason string }

func (e *ContentError) Error() string { return e.reason }

// FindManifest returns the manifest with this digest or, if that is an index, its manifest for this machine.
func FindManifest(ctx context.Context, source Source, digest v1.Hash) (*v1.Manifest, error) {
	for range maxNesting {
		raw, err := source.manifest(ctx, digest)
		if err != nil {
			return nil, err
		}
		if err := verifyBytes(raw, digest); err != nil {
			return nil, err
		}
		var document struct {
			v1.Manifest
			Manifests []v1.Descriptor `json:"manifests"`
		}
		if err := json.Unmarshal(raw, &document); err != nil {
			return nil, &ContentError{fmt.Sprintf("manifest %s is malformed: %v", digest, err)}
		}
		if document.SchemaVersion != 2 {
			return nil, &ContentError{fmt.Sprintf("manifest %s has schema version %d; push it again with a current tool",
				digest, document.SchemaVersion)}
		}
		if document.Manifests == nil {
			return &document.Manifest, nil
		}
		if digest, err = selectPlatform(document.Manifests); err != nil {
			return nil, err
		}
	}
	return nil, &ContentError{fmt.Sprintf("indexes are nested more than %d deep", maxNesting-1)}
}

// CheckPlatform returns an error unless this machine can run the platform. An empty field matches any machine.
func CheckPlatform(platform v1.Platform) error {
	if !runnable(platform) {
		return wrongPlatform([]string{platform.OS + "/" + platform.Architecture})
	}
	return nil
}

func runnable(p v1.Platform) bool {
	return (p.OS == "" || p.OS == "linux") && (p.Architecture == "" || p.Architecture == runtime.GOARCH)
}

// selectPlatform prefers the baseline variant, which every CPU of the architecture runs.
func selectPlatform(manifests []v1.Descriptor) (v1.Hash, error) {
	var fallbacks []v1.Hash
	var others []string
	for _, m := range manifests {
		switch {
		case m.Platform == nil:
			fallbacks = append(fallbacks, m.Digest)
		case m.Platform.OS == "unknown": // A build attestation.
		case !runnable(*m.Platform):
			others = append(others, m.Platform.String())
		case slices.Contains([]string{"", "v1", "v8"}, m.Platform.Variant):
			return m.Digest, nil
		default:
			fallbacks = append(fallbacks, m.Digest)
		}
	}
	switch {
	case len(fallbacks) > 0:
		return fallbacks[0], nil
	case len(others) > 0:
		return v1.Hash{}, wrongPlatform(others)
	}
	return v1.Hash{}, &ContentError{"the index lists no image"}
}

func wrongPlatform(offered []string) error {
	return &ContentError{fmt.Sprintf("it is built for %s, but this machine is linux/%s; build it for this platform",
		summarize(offered), runtime.GOARCH)}
}

// summarize lists the first few names.
func summarize(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
