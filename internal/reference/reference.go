// Package reference parses the names by which users refer to images. It does no I/O.
package reference

import (
	_ "crypto/sha256" // Digest validation needs the algorithm linked in.
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"github.com/google/go-containerregistry/pkg/name"
)

// Kind says where an image comes from. The value of a local kind is its prefix in a reference.
type Kind string

// The kinds of reference.
const (
	Registry  Kind = ""
	Layout    Kind = "oci:"
	Archive   Kind = "docker-archive:"
	Directory Kind = "dir:"
)

// Reference is a parsed image name.
type Reference struct {
	Kind Kind
	// Location is a path, or for a registry the full name of the repository, host included.
	Location string
	// Tag is empty once there is a digest. It is "latest" for a registry reference that has neither.
	Tag string
	// Digest is "sha256:" and 64 hexadecimal digits, or empty.
	Digest string
}

var sha256Digest = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// Parse reads a registry reference, oci:DIR[:TAG], docker-archive:FILE or dir:PATH. All but the last may end in
// @sha256:DIGEST.
func Parse(ref string) (Reference, error) {
	parsed, err := parse(ref)
	if err != nil {
		return Reference{}, fmt.Errorf("invalid image %q: %w", ref, err)
	}
	return parsed, nil
}

// Validate checks the syntax of ref.
func Validate(ref string) error {
	_, err := Parse(ref)
	return err
}

// IsLocal reports whether ref names files on this machine, even if it is malformed.
func IsLocal(ref string) bool {
	return kindOf(ref) != Registry
}

// Absolute resolves the path in a local reference against baseDir. Any other string comes back unchanged.
func Absolute(ref, baseDir string) string {
	parsed, err := parse(ref)
	if err != nil || parsed.Kind == Registry || filepath.IsAbs(parsed.Location) {
		return ref
	}
	parsed.Location = filepath.Join(baseDir, parsed.Location)
	return parsed.String()
}

// Pin returns the reference to the content with this digest at the same location.
func (r Reference) Pin(digest string) Reference {
	r.Tag, r.Digest = "", digest
	return r
}

// String returns the form that Parse reads back.
func (r Reference) String() string {
	s := string(r.Kind) + r.Location
	if _, tag := cutTag(r.Location); r.Kind == Layout && tag != "" {
		s += "/" // Keeps the end of the directory's name from being read as a tag.
	}
	switch {
	case r.Digest != "":
		return s + "@" + r.Digest
	case r.Tag != "":
		return s + ":" + r.Tag
	}
	return s
}

func kindOf(ref string) Kind {
	for _, kind := range []Kind{Layout, Archive, Directory} {
		if strings.HasPrefix(ref, string(kind)) {
			return kind
		}
	}
	return Registry
}

func parse(ref string) (Reference, error) {
	if strings.ContainsFunc(ref, unicode.IsControl) {
		return Reference{}, errors.New("it contains a control character")
	}
	r := Reference{Kind: kindOf(ref)}
	r.Location = strings.TrimPrefix(ref, string(r.Kind))
	if at := strings.LastIndex(r.Location, "@sha256:"); at >= 0 && r.Kind != Directory {
		r.Location, r.Digest = r.Location[:at], r.Location[at+1:]
		if !sha256Digest.MatchString(r.Digest) {
			return Reference{}, errors.New("a digest is sha256: and 64 lower-case hexadecimal digits")
		}
	}
	switch r.Kind {
	case Registry:
		tag, err := parseTag(r.Location)
		if err != nil {
			return Reference{}, err
		}
		r.Location, r.Tag = tag.Context().Name(), tag.TagStr()
	case Layout:
		r.Location, r.Tag = cutTag(r.Location)
	}
	if r.Location == "" {
		return Reference{}, fmt.Errorf("a path must follow %q", r.Kind)
	}
	if r.Kind != Registry {
		r.Location = filepath.Clean(r.Location)
	}
	if r.Digest != "" {
		r.Tag = ""
	}
	return r, nil
}

func parseTag(s string) (name.Tag, error) {
	if strings.Contains(s, "://") {
		return name.Tag{}, errors.New("leave out the URL scheme")
	}
	if strings.HasPrefix(s, "/") || strings.HasPrefix(s, ".") {
		return name.Tag{}, errors.New("put oci:, docker-archive: or dir: before a path")
	}
	tag, err := name.NewTag(s)
	if err != nil || strings.HasSuffix(s, ":") || hasBadComponent(tag.RepositoryStr()) {
		return name.Tag{}, errors.New("use [HOST/]REPOSITORY[:TAG][@sha256:DIGEST] with a lower-case repository, " +
			"oci:DIR[:TAG], docker-archive:FILE or dir:PATH")
	}
	return tag, nil
}

// hasBadComponent catches what the name package lets through and a URL path would reinterpret, such as "..".
func hasBadComponent(repository string) bool {
	for component := range strings.SplitSeq(repository, "/") {
		if component == "" || strings.ContainsAny(component[:1], "._-") {
			return true
		}
	}
	return false
}

// cutTag splits DIR:TAG. A colon before the last slash belongs to the directory.
func cutTag(s string) (dir, tag string) {
	if colon := strings.LastIndex(s, ":"); colon > strings.LastIndex(s, "/") && colon < len(s)-1 {
		return s[:colon], s[colon+1:]
	}
	return s, ""
}
