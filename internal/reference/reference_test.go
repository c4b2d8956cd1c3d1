package reference_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/reference"
)

var digest = "sha256:" + strings.Repeat("ab", 32)

func TestParseReadsEveryFormAndStringReadsBack(t *testing.T) {
	for ref, want := range map[string]reference.Reference{
		"alpine":                          {Location: "index.docker.io/library/alpine", Tag: "latest"},
		"docker.io/team/app:1":            {Location: "index.docker.io/team/app", Tag: "1"},
		"localhost:5000/app":              {Location: "localhost:5000/app", Tag: "latest"},
		"r.example.com/app:1@" + digest:   {Location: "r.example.com/app", Digest: digest},
		"oci:out":                         {Kind: reference.Layout, Location: "out"},
		"oci:./out/:v1":                   {Kind: reference.Layout, Location: "out", Tag: "v1"},
		"oci:/a:b/out":                    {Kind: reference.Layout, Location: "/a:b/out"},
		"oci:/a:b/":                       {Kind: reference.Layout, Location: "/a:b"},
		"oci:/out:v1@" + digest:           {Kind: reference.Layout, Location: "/out", Digest: digest},
		"docker-archive:a b:1.tar":        {Kind: reference.Archive, Location: "a b:1.tar"},
		"docker-archive:/a.tar@" + digest: {Kind: reference.Archive, Location: "/a.tar", Digest: digest},
		"dir:/root@" + digest:             {Kind: reference.Directory, Location: "/root@" + digest},
	} {
		got, err := reference.Parse(ref)
		require.NoError(t, err, ref)
		assert.Equal(t, want, got, ref)
		assert.Equal(t, want.Kind != reference.Registry, reference.IsLocal(ref), ref)

		again, err := reference.Parse(got.String())
		require.NoError(t, err, ref)
		assert.Equal(t, want, again, ref)
	}
}

func TestValidateSaysHowToMendAReference(t *testing.T) {
	for ref, want := range map[string]string{
		"":                          "use [HOST/]REPOSITORY",
		"Alpine":                    "lower-case",
		"alpine:":                   "use [HOST/]REPOSITORY",
		"r.example.com/a/../b":      "use [HOST/]REPOSITORY",
		"https://r.example.com/app": "leave out the URL scheme",
		"./rootfs":                  "before a path",
		"app@sha256:abc":            "64 lower-case hexadecimal digits",
		"oci:":                      "a path must follow",
		"oci::v1":                   "a path must follow",
		"dir:a\x1b[2J":              `"dir:a\x1b[2J": it contains a control character`,
	} {
		assert.ErrorContains(t, reference.Validate(ref), want, ref)
	}
}

func TestAbsoluteChangesOnlyRelativePaths(t *testing.T) {
	for ref, want := range map[string]string{
		"oci:out:v1":                     "oci:/base:1/out:v1",
		"oci:.":                          "oci:/base:1/",
		"docker-archive:a.tar@" + digest: "docker-archive:/base:1/a.tar@" + digest,
		"dir:../root":                    "dir:/root",
		"dir:/elsewhere/":                "dir:/elsewhere/",
		"alpine":                         "alpine",
		"dir:":                           "dir:",
	} {
		assert.Equal(t, want, reference.Absolute(ref, "/base:1"))
	}
}
