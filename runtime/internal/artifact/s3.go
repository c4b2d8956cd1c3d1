package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sluice-dev/sluice/runtime/internal/oci"
	"github.com/sluice-dev/sluice/runtime/internal/redirect"
)

var tarSuffixes = []string{".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst"}

func (f *fetch) s3(ctx context.Context, source S3) error {
	if err := f.downloadObject(ctx, source); err != nil {
		if mismatch, ok := errors.AsType[*oci.ContentError](err); ok {
			return &InvalidError{mismatch.Error()}
		}
		failure := cmp.Or(f.network.lastFailure(), err)
		// One status stands for a wrong key, a wrong region and a wrong clock. The code tells them apart.
		if answer, ok := errors.AsType[minio.ErrorResponse](err); ok && answer.Code != "" {
			return fmt.Errorf("%s: %w", answer.Code, failure)
		}
		return failure
	}
	object, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer object.Close()

	// Many kinds of document are zip files inside, so the content decides for a zip only if the name says nothing.
	name := strings.ToLower(path.Base(source.Key))
	switch {
	case slices.ContainsFunc(tarSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }):
		return f.tree.addTar(object)
	case path.Ext(name) == ".zip", path.Ext(name) == "" && looksLikeZip(object):
		return f.tree.addZip(object)
	case looksLikeTar(object):
		return f.tree.addTar(object)
	}
	return f.tree.addFile(path.Base(source.Key), 0, object.Size(), object)
}

func (f *fetch) downloadObject(ctx context.Context, source S3) error {
	endpoint, err := source.endpoint()
	if err != nil {
		return err
	}
	lookup := minio.BucketLookupPath
	if source.Endpoint == "" {
		lookup = minio.BucketLookupAuto
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:        credentials.NewStaticV4(f.creds.AccessKeyID, f.creds.SecretAccessKey, f.creds.SessionToken),
		Secure:       endpoint.Scheme == "https",
		Region:       source.region(),
		BucketLookup: lookup,
		Transport:    following{&http.Client{Transport: redirect.Guard(f.network)}},
		MaxRetries:   1,
	})
	if err != nil {
		return &InvalidError{"s3.endpoint: " + err.Error()}
	}
	client.SetS3EnableDualstack(false) // It would change the host.
	body, info, _, err := client.GetObject(ctx, source.Bucket, source.Key, minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	defer body.Close()
	if err := f.network.expect(info.Size); err != nil {
		return err
	}
	return f.save(oci.Verify(body, v1.Hash{Algorithm: "sha256", Hex: strings.ToLower(source.SHA256)}))
}

// following is a transport that follows redirects, which the S3 client does not.
type following struct{ client *http.Client }

func (f following) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := f.client.Do(req)
	if err != nil {
		return nil, redirect.HideQuery(err)
	}
	return resp, nil
}
