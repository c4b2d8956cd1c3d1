package artifact_test

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
)

func gitSpec(url, commit string) artifact.Spec {
	return artifact.Spec{Git: &artifact.Git{URL: url, Commit: commit}}
}

// onPackRequest starts a server that shows each request for a pack to answer, which reports whether it has answered.
func onPackRequest(t *testing.T, answer func(w http.ResponseWriter, request string) bool) *gitserver.Server {
	return gitserver.Start(t, gitserver.Options{Options: front.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			if r.Method != http.MethodPost || !answer(w, string(body)) {
				r.Body = io.NopCloser(bytes.NewReader(body))
				next.ServeHTTP(w, r)
			}
		})
	}}})
}

func packet(payload string) string {
	return fmt.Sprintf("%04x%s", len(payload)+4, payload)
}

func TestGitFetchesOnlyThePinnedCommit(t *testing.T) {
	server := gitserver.Start(t, gitserver.Options{})
	noise := make([]byte, 200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	server.Commit(t, "a.git", file{Name: "f", Content: string(noise)})
	pinned := server.Commit(t, "a.git", file{Name: "f", Content: "pinned"})
	server.Commit(t, "a.git", file{Name: "f", Content: "later"}, file{Name: "noise", Content: string(noise)})
	fetcher := newFetcher(t)
	fetcher.Limits.DownloadBytes = 20 << 10 // Too little for the commit before or the one after.

	assert.Equal(t, listing{"f": "644 pinned"}, mustFetch(t, fetcher, gitSpec(server.RepoURL("a.git/"), pinned), anonymous))
}

func TestGitFetchesFromAzureDevOps(t *testing.T) {
	server := gitserver.Start(t, gitserver.Options{Options: front.Options{Wrap: gitserver.AzureDevOps("token")}})
	const repo = "org/project/_git/skills"
	pinned := server.Commit(t, repo, file{Name: "f", Content: "pinned"})
	server.Commit(t, repo, file{Name: "f", Content: "later"})
	spec := gitSpec(server.RepoURL(repo), pinned)

	assert.Equal(t, listing{"f": "644 pinned"}, mustFetch(t, newFetcher(t), spec, artifact.Credentials{Password: "token"}))
	assert.Len(t, server.Requests(), 2, "the first request for a pack was refused")

	err := fetchError(t, newFetcher(t), spec, artifact.Credentials{Password: "expired"})
	assertStatus(t, err, server.Host, http.StatusFound)
	assert.ErrorContains(t, err, "sign-in page; check the artifact's secretRef")
}

func TestGitFallsBackToAllOfHistory(t *testing.T) {
	for name, refuse := range map[string]func(http.ResponseWriter){
		"protocol error": func(w http.ResponseWriter) { fmt.Fprint(w, packet("ERR upload-pack: not our ref")) },
		"status":         func(w http.ResponseWriter) { w.WriteHeader(http.StatusInternalServerError) },
	} {
		t.Run(name, func(t *testing.T) {
			server := onPackRequest(t, func(w http.ResponseWriter, request string) bool {
				shallow := strings.Contains(request, "deepen")
				if shallow {
					refuse(w)
				}
				return shallow
			})
			// The contents are alike, so that git sends the older as a delta.
			text := strings.Repeat("a line of text\n", 200)
			old := server.Commit(t, "a.git", file{Name: "f", Content: text})
			server.Commit(t, "a.git", file{Name: "f", Content: text + "more"})
			server.Git(t, "a.git", "", "repack", "-adf")

			assert.Equal(t, listing{"f": "644 " + text}, mustFetch(t, newFetcher(t), gitSpec(server.RepoURL("a.git"), old), anonymous))
		})
	}
}

func TestGitNamesWhatIsMissing(t *testing.T) {
	server, fetcher := gitserver.Start(t, gitserver.Options{}), newFetcher(t)
	elsewhere := server.Commit(t, "other.git", file{Name: "other"})
	server.Commit(t, "default.git", file{Name: "f"})
	server.Commit(t, "any.git", file{Name: "f"})
	server.Git(t, "any.git", "", "config", "uploadpack.allowAnySHA1InWant", "true")
	server.Git(t, "empty.git", "", "config", "core.bare", "true")
	for _, repo := range []string{"default.git", "any.git", "empty.git"} {
		assertInvalid(t, fetchError(t, fetcher, gitSpec(server.RepoURL(repo), elsewhere), anonymous), elsewhere+" is not in the repository")
	}

	server.Git(t, "other.git", "", "tag", "-m", "Release", "v1", "main")
	tag := server.Git(t, "other.git", "", "rev-parse", "v1")
	assertInvalid(t, fetchError(t, fetcher, gitSpec(server.RepoURL("other.git"), tag), anonymous), "is a tag, not a commit")
	assertStatus(t, fetchError(t, fetcher, gitSpec(server.RepoURL("none.git"), elsewhere), anonymous), server.Host, http.StatusNotFound)
}

func TestGitSendsItsLoginOnlyToItsOwnOrigin(t *testing.T) {
	login := artifact.Credentials{Username: "ann", Password: "hunter2"}
	private, fetcher := gitserver.Start(t, gitserver.Options{Username: "ann", Password: "hunter2"}), newFetcher(t)
	spec := gitSpec(private.RepoURL("a.git"), private.Commit(t, "a.git", file{Name: "f"}))
	assert.Contains(t, mustFetch(t, fetcher, spec, login), "f")
	assertStatus(t, fetchError(t, fetcher, spec, anonymous), private.Host, http.StatusUnauthorized)

	mirror := gitserver.Start(t, gitserver.Options{})
	moved := front.Start(t, front.Options{}, front.BasicAuth("ann", "hunter2", redirectTo(mirror.Server)))
	assert.Contains(t, mustFetch(t, fetcher, gitSpec(moved.URL+"/a.git", mirror.Commit(t, "a.git", file{Name: "f"})), login), "f")
	assertAskedWithoutCredentials(t, mirror.Server)
}

func redirectTo(target *front.Server) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, target.URL+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	})
}

// rawTree stores a tree that git itself would not make, from entries of the form "MODE NAME ID".
func rawTree(t *testing.T, server *gitserver.Server, entries ...string) string {
	t.Helper()
	var content strings.Builder
	for _, entry := range entries {
		cut := strings.LastIndex(entry, " ")
		id, err := hex.DecodeString(entry[cut+1:])
		require.NoError(t, err)
		content.WriteString(entry[:cut] + "\x00" + string(id))
	}
	return server.Git(t, "a.git", content.String(), "hash-object", "-w", "--literally", "-t", "tree", "--stdin")
}

func commitTree(t *testing.T, server *gitserver.Server, tree string) artifact.Spec {
	t.Helper()
	commit := server.Git(t, "a.git", "", "commit-tree", "-m", "Change", tree)
	server.Git(t, "a.git", "", "update-ref", "refs/heads/main", commit)
	return gitSpec(server.RepoURL("a.git"), commit)
}

func TestGitLeavesASubmoduleEmpty(t *testing.T) {
	server := gitserver.Start(t, gitserver.Options{})
	spec := commitTree(t, server, rawTree(t, server, "160000 vendored "+strings.Repeat("1", 40)))
	assert.Equal(t, listing{"vendored": "755/"}, mustFetch(t, newFetcher(t), spec, anonymous))
}

func TestGitRefusesHostileTrees(t *testing.T) {
	server, fetcher := gitserver.Start(t, gitserver.Options{}), newFetcher(t)
	fetcher.Limits.Entries = 200
	blob := server.Git(t, "a.git", "/outside", "hash-object", "-w", "--stdin")
	leaf := rawTree(t, server, "100644 f "+blob)
	bomb := leaf
	for range 30 {
		bomb = rawTree(t, server, "40000 a "+bomb, "40000 b "+bomb)
	}
	for entry, want := range map[string]string{
		"40000 .. " + leaf:    `forbidden name ".."`,
		"40000 .GIT " + leaf:  `forbidden name ".GIT"`,
		"100644 a/b " + blob:  `forbidden name "a/b"`,
		"120000 link " + blob: "outside the mounted directory",
		"40000 bomb " + bomb:  "limit of 200 entries",
	} {
		assertInvalid(t, fetchError(t, fetcher, commitTree(t, server, rawTree(t, server, entry)), anonymous), want)
	}
}

// The types of object in a pack.
const (
	packedCommit   = 1
	packedTree     = 2
	packedBlob     = 3
	packedRefDelta = 7
)

// packed encodes one object of a pack. A delta also has the ID of its base.
func packed(kind byte, base []byte, content string) []byte {
	out := bytes.NewBuffer([]byte{kind<<4 | byte(len(content)&0xf)})
	if len(content) > 0xf {
		out.Bytes()[0] |= 0x80
		out.Write(binary.AppendUvarint(nil, uint64(len(content)>>4)))
	}
	out.Write(base)
	w := zlib.NewWriter(out)
	_, _ = io.WriteString(w, content)
	w.Close()
	return out.Bytes()
}

func pack(count uint32, objects ...[]byte) string {
	content := append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), count), bytes.Join(objects, nil)...)
	sum := sha1.Sum(content)
	return string(content) + string(sum[:])
}

func objectID(kind, content string) []byte {
	sum := sha1.Sum(fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content))
	return sum[:]
}

func TestGitRefusesHostilePacks(t *testing.T) {
	blobID := objectID("blob", "genuine")
	tree := "100644 f\x00" + string(blobID)
	commit := fmt.Sprintf("tree %x\nauthor A <a@example.com> 1 +0000\ncommitter A <a@example.com> 1 +0000\n\nChange\n", objectID("tree", tree))
	head := append(packed(packedCommit, nil, commit), packed(packedTree, nil, tree)...)
	blob := packed(packedBlob, nil, "genuine")
	delta := func(resultSize uint64) []byte {
		return packed(packedRefDelta, blobID, string(binary.AppendUvarint([]byte{7}, resultSize))+"\x90\x07")
	}
	serve := func(content string) artifact.Spec {
		server := onPackRequest(t, func(w http.ResponseWriter, request string) bool {
			if strings.Contains(request, "deepen") {
				fmt.Fprint(w, "0000")
			}
			fmt.Fprint(w, packet("NAK\n"), packet("\x01"+content), "0000")
			return true
		})
		server.Commit(t, "a.git")
		return gitSpec(server.RepoURL("a.git"), hex.EncodeToString(objectID("commit", commit)))
	}
	fetcher := newFetcher(t)
	fetcher.Limits.Bytes = 1 << 20
	require.Equal(t, listing{"f": "644 genuine"}, mustFetch(t, fetcher, serve(pack(3, head, blob)), anonymous))

	for want, content := range map[string]string{
		`file "f": object not found`:       pack(3, head, packed(packedBlob, nil, "forgery")),
		"is not in the repository":         pack(1, blob),
		"malformed pack":                   pack(3, head, blob)[:40],
		"more than the limit of 400000 ob": pack(1<<31, head, blob),
		"larger than the limit of 128 MiB": pack(4, head, blob, delta(1<<40)),
		"more than the limit of 4 MiB":     pack(4, head, blob, delta(5<<20)),
		"appears twice":                    pack(4, head, delta(7), blob),
	} {
		assertInvalid(t, fetchError(t, fetcher, serve(content), anonymous), want)
	}
}
