package artifact

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

// The annotations and the placeholder layer of ORAS artifacts.
const (
	titleAnnotation  = "org.opencontainers.image.title"
	unpackAnnotation = "io.deis.oras.content.unpack"
	emptyMediaType   = "application/vnd.oci.empty.v1+json"
)

func (f *fetch) oci(ctx context.Context, source OCI, insecure []string) error {
	err := f.addManifest(ctx, source, oci.Registries{Transport: f.network, Insecure: insecure})
	if content, ok := errors.AsType[*oci.ContentError](err); ok {
		return &InvalidError{content.Error()}
	}
	// After a bad certificate, a status is only a TLS server's answer to the fall-back to plain HTTP.
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	if answer, ok := errors.AsType[*transport.Error](err); ok && answer.Request != nil && !badCertificate {
		status := newStatusError(answer.Request.URL, answer.StatusCode)
		if refusal, ok := errors.AsType[*oci.RefusalError](err); ok {
			return &oci.RefusalError{Refusal: status, Untried: refusal.Untried}
		}
		return status
	}
	return err
}

func (f *fetch) addManifest(ctx context.Context, source OCI, registries oci.Registries) error {
	ref, err := source.parse()
	if err != nil {
		return err
	}
	digest, err := v1.NewHash(ref.Digest)
	if err != nil {
		return err
	}
	var repository *oci.Repository
	var manifest *v1.Manifest
	err = f.connect(ctx, registries, ref.Location, func(connected *oci.Repository) (err error) {
		repository = connected
		manifest, err = oci.FindManifest(ctx, repository, digest)
		return err
	})
	if err != nil {
		return err
	}
	if len(manifest.Layers) > f.limits.Entries {
		return f.tree.tooManyEntries()
	}
	for _, layer := range manifest.Layers {
		if layer.MediaType == emptyMediaType && layer.Annotations[titleAnnotation] == "" {
			continue
		}
		if err := f.downloadBlob(ctx, repository, layer); err != nil {
			return err
		}
		if err := f.addBlob(ctx, layer); err != nil {
			return fmt.Errorf("layer %s: %w", layer.Digest, err)
		}
	}
	return nil
}

// connect calls try with a connection to a repository, and perhaps again with another login if that is refused.
func (f *fetch) connect(ctx context.Context, registries oci.Registries, location string, try func(*oci.Repository) error) (err error) {
	repo, err := name.NewRepository(location)
	if err != nil {
		return err
	}
	defer func() {
		if errors.Is(err, http.ErrSchemeMismatch) {
			err = fmt.Errorf("%w; if you trust the network, pass --insecure-registry %s", err, repo.RegistryStr())
		}
	}()
	if f.creds.anonymous() && f.own != nil {
		return registries.ConnectAsSelf(ctx, repo, f.own(), try)
	}
	login := authn.AuthConfig{Username: f.creds.Username, Password: f.creds.Password}
	if len(f.creds.DockerConfig) > 0 {
		config, err := oci.ParseDockerConfig(f.creds.DockerConfig)
		if err != nil {
			return err
		}
		if logins := config.Logins(repo); len(logins) > 0 {
			login = logins[0]
		}
	}
	repository, err := registries.Connect(ctx, repo, login)
	if err != nil {
		return err
	}
	return try(repository)
}

func (f *fetch) downloadBlob(ctx context.Context, repository *oci.Repository, layer v1.Descriptor) error {
	f.downloading = true
	if err := f.network.expect(layer.Size); err != nil {
		return err
	}
	blob, err := oci.OpenBlob(ctx, repository, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	return f.save(blob)
}

// addBlob goes by the annotations, since ORAS gives plain files the media type of a tar layer.
func (f *fetch) addBlob(ctx context.Context, layer v1.Descriptor) error {
	blob, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer blob.Close()
	switch title := layer.Annotations[titleAnnotation]; {
	case title == "":
		return f.tree.addLayer(blob)
	case layer.Annotations[unpackAnnotation] == "true":
		return f.tree.addTar(blob) // The names in it start with the title.
	default:
		return f.tree.addFile(title, 0, blob.Size(), blob)
	}
}
