package oci

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// OpenBlob streams a blob. Reading fails with a ContentError beyond the described size, and at the end if the digest
// differs, so nothing that was read can be trusted before io.EOF.
func OpenBlob(ctx context.Context, source Source, blob v1.Descriptor) (io.ReadCloser, error) {
	if blob.Size < 0 || blob.Digest.Hex == "" {
		return nil, &ContentError{"the manifest lists a blob without a valid digest and size"}
	}
	body, err := source.blob(ctx, blob.Digest)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{&verifier{r: body, want: blob.Digest, limit: blob.Size}, body}, nil
}

// ReadBlob returns a small blob, such as an image's configuration.
func ReadBlob(ctx context.Context, source Source, blob v1.Descriptor) ([]byte, error) {
	r, err := OpenBlob(ctx, source, blob)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readDocument(r)
}

// Verify returns a reader that fails with a ContentError in place of io.EOF unless r's content has this digest.
func Verify(r io.Reader, digest v1.Hash) io.Reader {
	return &verifier{r: r, want: digest, limit: -1}
}

func verifyBytes(content []byte, digest v1.Hash) error {
	_, err := io.Copy(io.Discard, Verify(bytes.NewReader(content), digest))
	return err
}

func readDocument(r io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(content) > maxDocument {
		return nil, &ContentError{fmt.Sprintf("a manifest or configuration is larger than %d MiB", maxDocument>>20)}
	}
	return content, err
}

type verifier struct {
	r     io.Reader
	want  v1.Hash
	limit int64 // Bytes; negative for no limit.
	read  int64
	hash  hash.Hash
}

func (v *verifier) Read(p []byte) (n int, err error) {
	if v.hash == nil {
		if v.hash, err = v1.Hasher(v.want.Algorithm); err != nil {
			return 0, &ContentError{err.Error()}
		}
	}
	n, err = v.r.Read(p)
	v.hash.Write(p[:n])
	if v.read += int64(n); v.limit >= 0 && v.read > v.limit {
		return 0, &ContentError{fmt.Sprintf("%s is longer than the %d bytes that its manifest states", v.want, v.limit)}
	}
	if errors.Is(err, io.EOF) {
		if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want.Hex {
			return n, &ContentError{fmt.Sprintf("digest mismatch: expected %s, got %s:%s", v.want, v.want.Algorithm, got)}
		}
	}
	return n, err
}
