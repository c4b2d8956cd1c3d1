package artifact

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/sluice-dev/sluice/internal/reference"
)

// Spec describes one artifact. Exactly one of Git, OCI and S3 is set.
type Spec struct {
	// MountPath is where the sandbox sees the artifact. Fetch does not use it.
	MountPath string `json:"mountPath"`
	// Path is the sub-directory of the artifact to mount. Empty means all of it.
	Path string `json:"path,omitempty"`
	Git  *Git   `json:"git,omitempty"`
	OCI  *OCI   `json:"oci,omitempty"`
	S3   *S3    `json:"s3,omitempty"`
}

// Git names one commit of a repository.
type Git struct {
	// URL is an http or https URL.
	URL string `json:"url"`
	// Commit is a full SHA-1 commit ID.
	Commit string `json:"commit"`
}

// OCI names an image or an artifact in a registry.
type OCI struct {
	// Reference ends in @sha256:DIGEST.
	Reference string `json:"reference"`
}

// S3 names one object.
type S3 struct {
	// Endpoint is an http or https origin. Empty means AWS.
	Endpoint string `json:"endpoint,omitempty"`
	// Region defaults to us-east-1.
	Region string `json:"region,omitempty"`
	Bucket string `json:"bucket"`
	Key    string `json:"key"`
	// SHA256 is the object's checksum, in hexadecimal.
	SHA256 string `json:"sha256"`
}

var (
	commitID   = regexp.MustCompile(`^[0-9a-fA-F]{40}$`)
	checksum   = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	regionName = regexp.MustCompile(`^[\w-]*$`)
)

// validate never quotes a URL, which could hold a password.
func (s Spec) validate() error {
	if s.Path != "" && !filepath.IsLocal(s.Path) {
		return fmt.Errorf("path %q must be relative and stay inside the artifact", s.Path)
	}
	switch {
	case s.Git != nil && s.OCI == nil && s.S3 == nil:
		return s.Git.validate()
	case s.OCI != nil && s.Git == nil && s.S3 == nil:
		_, err := s.OCI.parse()
		return err
	case s.S3 != nil && s.Git == nil && s.OCI == nil:
		return s.S3.validate()
	}
	return errors.New("set exactly one of git, oci and s3")
}

// subdirectory returns Path in its shortest form, which is "." for the whole artifact.
func (s Spec) subdirectory() string {
	return path.Clean(s.Path)
}

// source names where a valid spec's content comes from.
func (s Spec) source() string {
	switch {
	case s.Git != nil:
		return s.Git.URL
	case s.OCI != nil:
		return s.OCI.Reference
	}
	return "s3://" + s.S3.Bucket + "/" + s.S3.Key
}

func (g Git) validate() error {
	if !commitID.MatchString(g.Commit) {
		return fmt.Errorf("git.commit %q must be a full commit ID of 40 hexadecimal digits", g.Commit)
	}
	_, err := parseURL("git.url", g.URL)
	return err
}

func (o OCI) parse() (reference.Reference, error) {
	ref, err := reference.Parse(o.Reference)
	if err != nil || ref.Kind != reference.Registry || ref.Digest == "" {
		return ref, errors.New("oci.reference must have the form HOST/REPOSITORY@sha256:DIGEST")
	}
	return ref, nil
}

func (s S3) validate() error {
	switch {
	case !checksum.MatchString(s.SHA256):
		return errors.New("s3.sha256 must be 64 hexadecimal digits")
	case !regionName.MatchString(s.Region):
		return fmt.Errorf("s3.region %q is not a region's name", s.Region)
	case s3utils.CheckValidBucketName(s.Bucket) != nil:
		return fmt.Errorf("s3.bucket %q is not a bucket's name", s.Bucket)
	case s3utils.CheckValidObjectName(s.Key) != nil || strings.HasSuffix(s.Key, "/"):
		return fmt.Errorf("s3.key %q must name one object", s.Key)
	}
	_, err := s.endpoint()
	return err
}

func (s S3) region() string {
	if s.Region == "" {
		return "us-east-1"
	}
	return s.Region
}

func (s S3) endpoint() (*url.URL, error) {
	if s.Endpoint == "" {
		return &url.URL{Scheme: "https", Host: "s3." + s.region() + ".amazonaws.com"}, nil
	}
	u, err := parseURL("s3.endpoint", s.Endpoint)
	if err == nil && strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("s3.endpoint must have no path; use bucket and key")
	}
	return u, err
}

func parseURL(field, raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, fmt.Errorf("%s must be an http or https URL", field)
	case u.User != nil:
		return nil, fmt.Errorf("%s must not hold credentials; use secretRef", field)
	case strings.ContainsAny(raw, "?#"):
		return nil, fmt.Errorf("%s must have no query or fragment", field)
	}
	return u, nil
}
