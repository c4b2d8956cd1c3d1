package artifact_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

func putObject(t *testing.T, server *s3server.Server, key string, content []byte) artifact.Spec {
	t.Helper()
	return artifact.Spec{S3: &artifact.S3{Endpoint: server.URL, Bucket: "skills", Key: key, SHA256: server.Put(t, "skills", key, content)}}
}

func zipOf(t *testing.T, files ...file) []byte {
	t.Helper()
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.Name, Method: zip.Deflate}
		header.SetMode((&tar.Header{Typeflag: f.Type, Mode: cmp.Or(f.Mode, 0o644)}).FileInfo().Mode())
		entry, err := w.CreateHeader(header)
		require.NoError(t, err)
		_, err = entry.Write([]byte(f.Content + f.Link))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func TestS3UnpacksArchivesAndKeepsOtherFiles(t *testing.T) {
	server, fetcher := s3server.Start(t, s3server.Options{}), newFetcher(t)
	defer syscall.Umask(syscall.Umask(0o077))
	files := []file{
		{Name: "empty/", Type: tar.TypeDir, Mode: 0o2700}, {Name: "./bin/run", Content: "x", Mode: 0o6755},
		ociimage.Symlink("link", "bin/run"), ociimage.Symlink("dangling", "bin/none"), {Name: "caf\xe9/.wh.kept"},
	}
	plain, zipped := ociimage.Tar(t, files...), zipOf(t, files...)
	for key, content := range map[string][]byte{
		"a.tar": plain, "a.TGZ": ociimage.Gzip(t, plain), "a b+c/d.tar.zst": ociimage.Zstd(t, plain), "a.zip": zipped,
		"tar-1.2": ociimage.Gzip(t, plain), "zip": zipped,
	} {
		assert.Equal(t, listing{
			"empty": "755/", "bin": "755/", "bin/run": "755 x", "link": "-> bin/run", "dangling": "-> bin/none",
			"caf\xe9": "755/", "caf\xe9/.wh.kept": "644 ",
		}, mustFetch(t, fetcher, putObject(t, server, key, content), anonymous), key)
	}
	for key, content := range map[string][]byte{
		"dir/notes.md": []byte("text"), "dir/report.docx": zipped, "dir/rows.csv.gz": ociimage.Gzip(t, []byte("a,b")),
	} {
		assert.Equal(t, listing{filepath.Base(key): "644 " + string(content)}, mustFetch(t, fetcher, putObject(t, server, key, content), anonymous))
	}
	linked := ociimage.Tar(t, file{Name: "a", Content: "x"}, file{Name: "b", Type: tar.TypeLink, Link: "./a"})
	assert.Equal(t, listing{"a": "644 x", "b": "644 x"}, mustFetch(t, fetcher, putObject(t, server, "links.tar", linked), anonymous))
}

func TestHostileArchivesAreRefusedAndWriteNothingOutside(t *testing.T) {
	server, fetcher, outside := s3server.Start(t, s3server.Options{}), newFetcher(t), t.TempDir()
	fetcher.Limits.Bytes = 1 << 20
	climb := strings.Repeat("../", 12) + outside
	link := ociimage.Symlink
	for _, c := range []struct {
		files []file
		want  string
	}{
		{[]file{{Name: climb + "/new"}}, "outside the artifact's root"},
		{[]file{{Name: outside + "/new"}}, "outside the artifact's root"},
		{[]file{link("out", outside), {Name: "out/new"}}, `lies under "out"`},
		{[]file{{Name: "out/old"}, link("out", outside), {Name: "out/new"}}, `lies under "out"`},
		{[]file{link("out", outside)}, "outside the mounted directory"},
		{[]file{link("out", "..")}, "outside the mounted directory"},
		{[]file{link("out", "none/../../etc")}, "outside the mounted directory"},
		{[]file{link("a/top", ".."), link("out", "a/top/..")}, "outside the mounted directory"},
		{[]file{link("a", "b"), link("b", "a")}, "loop"},
		{[]file{{Name: "null", Type: tar.TypeChar}}, "special file"},
		{[]file{{Name: "\x1b[2J", Type: tar.TypeFifo}}, `"\x1b[2J" is a device or another special file`},
		{[]file{{Name: strings.Repeat("a/", 100) + "f"}}, "too deeply nested"},
		{[]file{{Name: strings.Repeat("a", 300)}}, "too long"},
		{[]file{{Name: "zeros", Content: strings.Repeat("\x00", 2<<20)}}, "limit of 1 MiB"},
	} {
		for key, content := range map[string][]byte{"a.tar.gz": ociimage.Gzip(t, ociimage.Tar(t, c.files...)), "a.zip": zipOf(t, c.files...)} {
			assertInvalid(t, fetchError(t, fetcher, putObject(t, server, key, content), anonymous), c.want)
		}
	}
	for _, target := range []string{climb, "none", "."} {
		content := ociimage.Tar(t, file{Name: "in", Type: tar.TypeLink, Link: target})
		assertInvalid(t, fetchError(t, fetcher, putObject(t, server, "a.tar", content), anonymous), "not an earlier file")
	}

	replaced := ociimage.Tar(t, link("f", outside+"/new"), file{Name: "f", Content: "inside"})
	assert.Equal(t, listing{"f": "644 inside"}, mustFetch(t, fetcher, putObject(t, server, "a.tar", replaced), anonymous))
	assert.Empty(t, list(t, outside))
}

func TestS3RefusesWhatIsNotThePinnedArchive(t *testing.T) {
	server, fetcher := s3server.Start(t, s3server.Options{}), newFetcher(t)
	whole := ociimage.Tar(t, file{Name: "f", Content: strings.Repeat("x", 2000)})
	assertInvalid(t, fetchError(t, fetcher, putObject(t, server, "a.tar.gz", []byte("text")), anonymous), "not a valid tar archive")
	assertInvalid(t, fetchError(t, fetcher, putObject(t, server, "a.tar", whole[:1000]), anonymous), "not a valid tar archive")
	assertInvalid(t, fetchError(t, fetcher, putObject(t, server, "a.zip", whole), anonymous), "not a valid zip archive")

	spec := putObject(t, server, "a.tar", whole)
	server.Put(t, "skills", "a.tar", ociimage.Tar(t, file{Name: "../never unpacked"}))
	assertInvalid(t, fetchError(t, fetcher, spec, anonymous), "digest mismatch: expected sha256:"+spec.S3.SHA256)

	spec.S3.Key = "none"
	err := fetchError(t, fetcher, spec, anonymous)
	assertStatus(t, err, server.Host, http.StatusNotFound)
	assert.ErrorContains(t, err, "NoSuchKey")
}

func TestS3SignsWithTheGivenKeyAlone(t *testing.T) {
	server := s3server.Start(t, s3server.Options{AccessKeyID: "AKIDFIXTURE", SecretAccessKey: "hunter2", Region: "eu-north-1"})
	fetcher, spec := newFetcher(t), putObject(t, server, "f", []byte("private"))
	spec.S3.Region = "eu-north-1"
	key := artifact.Credentials{AccessKeyID: "AKIDFIXTURE", SecretAccessKey: "hunter2"}
	assert.Equal(t, listing{"f": "644 private"}, mustFetch(t, fetcher, spec, key))

	t.Setenv("AWS_ACCESS_KEY_ID", key.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", key.SecretAccessKey)
	assertStatus(t, fetchError(t, fetcher, spec, anonymous), server.Host, http.StatusForbidden)

	key.SecretAccessKey = "mistyped"
	err := fetchError(t, fetcher, spec, key)
	assertStatus(t, err, server.Host, http.StatusForbidden)
	assert.ErrorContains(t, err, "SignatureDoesNotMatch")
}

func TestS3FollowsARedirectWithoutItsKey(t *testing.T) {
	mirror := s3server.Start(t, s3server.Options{})
	moved := front.Start(t, front.Options{}, redirectTo(mirror.Server))
	spec := putObject(t, mirror, "f", []byte("moved"))
	spec.S3.Endpoint = moved.URL
	key := artifact.Credentials{AccessKeyID: "AKIDFIXTURE", SecretAccessKey: "hunter2", SessionToken: "temporary"}

	assert.Equal(t, listing{"f": "644 moved"}, mustFetch(t, newFetcher(t), spec, key))
	assert.Equal(t, "temporary", moved.Requests()[0].Header.Get("X-Amz-Security-Token"))
	assertAskedWithoutCredentials(t, mirror.Server)
}

func TestS3WithNoEndpointAsksAWSInTheRegion(t *testing.T) {
	var asked []string
	fetcher := artifact.Fetcher{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		asked = append(asked, req.URL.String())
		return nil, &deniedError{}
	})}
	spec := artifact.Spec{S3: &artifact.S3{Region: "eu-north-1", Bucket: "skills", Key: "a.tar", SHA256: strings.Repeat("0", 64)}}

	assert.ErrorAs(t, fetchError(t, fetcher, spec, anonymous), new(*deniedError))
	assert.Equal(t, []string{"https://skills.s3.eu-north-1.amazonaws.com/a.tar"}, asked)
}
