package blob_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

func openDir(t *testing.T) blob.Dir {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return blob.Dir{Root: root}
}

func openS3(t *testing.T, wrap func(http.Handler) http.Handler) *blob.S3 {
	server := s3server.Start(t, s3server.Options{Options: front.Options{Wrap: wrap}, AccessKeyID: "tester", SecretAccessKey: "opensesame"})
	server.MakeBucket(t, "state")
	t.Setenv("AWS_ACCESS_KEY_ID", "tester")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "opensesame")
	store, err := blob.OpenS3("s3://state/team?region=us-east-1&endpoint="+server.URL, blob.S3Options{})
	require.NoError(t, err)
	return store
}

// contract is what every Store does. The cases use different keys, so that they can share one store.
var contract = map[string]func(*testing.T, blob.Store){
	"a blob is stored, replaced and deleted": func(t *testing.T, s blob.Store) {
		const key = "life/a b@c/é+%2F"
		for _, content := range []string{"first", "", "the third"} {
			write(t, s, key, content)
			assert.Equal(t, content, read(t, s, key, blob.Range{}))
			info, err := s.Stat(t.Context(), key)
			require.NoError(t, err)
			assert.Equal(t, blob.Info{Key: key, Size: int64(len(content)), Modified: info.Modified}, info)
			assert.WithinDuration(t, time.Now(), info.Modified, time.Hour)
			assert.Equal(t, []string{key}, keys(t, s, "life", 0))
		}
		for range 2 {
			require.NoError(t, s.Delete(t.Context(), key))
			assertMissing(t, s, key)
		}
		assert.Empty(t, keys(t, s, "life", 0))
	},

	"a directory is not a blob": func(t *testing.T, s blob.Store) {
		write(t, s, "tree/dir/leaf", "x")
		assertMissing(t, s, "tree/dir")
		assertMissing(t, s, "tree/nothing/here")
		require.NoError(t, s.Delete(t.Context(), "tree/dir"))
		assert.Equal(t, "x", read(t, s, "tree/dir/leaf", blob.Range{}))
		assert.Empty(t, keys(t, s, "tree/dir/leaf", 0))
	},

	"a range is cut at the blob's end": func(t *testing.T, s blob.Store) {
		write(t, s, "range/digits", "0123456789")
		for r, want := range map[blob.Range]string{
			{Length: 1}: "0", {Offset: 2, Length: 3}: "234", {Offset: 7}: "789", {Offset: 9, Length: 1}: "9",
			{Length: 10}: "0123456789", {Offset: 8, Length: 100}: "89", {Offset: 10}: "", {Offset: 50, Length: 1}: "",
		} {
			assert.Equal(t, want, read(t, s, "range/digits", r), "%+v", r)
		}
		write(t, s, "range/empty", "")
		assert.Empty(t, read(t, s, "range/empty", blob.Range{Length: 1}))
		for _, r := range []blob.Range{{Offset: -1}, {Length: -1}, {Offset: 2, Length: math.MaxInt64}} {
			_, err := s.Open(t.Context(), "range/digits", r)
			assert.ErrorIs(t, err, fs.ErrInvalid, "%+v", r)
		}
	},

	"a listing has one directory at every depth": func(t *testing.T, s blob.Store) {
		all := []string{"list/a", "list/a-b", "list/b/c/d", "list/.hidden"}
		for _, key := range append([]string{"listed/x", "list-x"}, all...) {
			write(t, s, key, key)
		}
		infos, err := blob.ListAll(t.Context(), s, "list")
		require.NoError(t, err)
		for _, info := range infos {
			assert.EqualValues(t, len(info.Key), info.Size)
			assert.WithinDuration(t, time.Now(), info.Modified, time.Hour)
		}
		assert.ElementsMatch(t, all, keys(t, s, "list", 0))
		assert.Equal(t, []string{"list/b/c/d"}, keys(t, s, "list/b", 5))
		assert.Len(t, keys(t, s, "list", 2), 2)
		assert.Empty(t, keys(t, s, "lis", 0))
		for _, err := range s.List(t.Context(), "list", 0) {
			require.NoError(t, err)
			break
		}

		require.NoError(t, blob.DeleteAll(t.Context(), s, "list"))
		assert.Empty(t, keys(t, s, "list", 0))
		assert.Len(t, keys(t, s, "listed", 0), 1)
	},

	"a failed put changes nothing": func(t *testing.T, s blob.Store) {
		write(t, s, "failed/old", "old")
		broken := errors.New("broken")
		for _, key := range []string{"failed/old", "failed/new"} {
			require.Error(t, s.Put(t.Context(), key, io.MultiReader(strings.NewReader("short")), 6))
			require.ErrorIs(t, s.Put(t.Context(), key, io.MultiReader(strings.NewReader("ab"), iotest.ErrReader(broken)), 6), broken)
		}
		assert.Equal(t, "old", read(t, s, "failed/old", blob.Range{}))
		assert.Equal(t, []string{"failed/old"}, keys(t, s, "failed", 0))
	},

	"a put takes its size from a stream": func(t *testing.T, s blob.Store) {
		for size, want := range map[int64]string{0: "", 3: "abc", blob.UnknownSize: "abcdef"} {
			require.NoError(t, s.Put(t.Context(), "stream/a", io.MultiReader(strings.NewReader("abcdef")), size), size)
			assert.Equal(t, want, read(t, s, "stream/a", blob.Range{}), size)
		}
		partlyRead := strings.NewReader("abcdef")
		_, _ = partlyRead.ReadByte()
		require.NoError(t, s.Put(t.Context(), "stream/a", partlyRead, 3))
		assert.Equal(t, "bcd", read(t, s, "stream/a", blob.Range{}))
	},

	"a blob of several upload parts is copied both ways": func(t *testing.T, s blob.Store) {
		content := make([]byte, 17<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(content)
		from, to := openDir(t), openDir(t)
		from.NoSync, to.NoSync = true, true
		require.NoError(t, blob.Write(t.Context(), from, "large/a", content))
		require.NoError(t, blob.Copy(t.Context(), s, from, "large/a", int64(len(content))))
		require.NoError(t, blob.Copy(t.Context(), to, s, "large/a", blob.UnknownSize))
		got, err := blob.Read(t.Context(), to, "large/a")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, got))
	},

	"writers of one content-addressed key do not disturb each other": func(t *testing.T, s blob.Store) {
		content := strings.Repeat("chunk", 10_000)
		var group errgroup.Group
		for range 8 {
			group.Go(func() error { return blob.Write(t.Context(), s, "chunks/ab/cd", []byte(content)) })
		}
		require.NoError(t, group.Wait())
		assert.Equal(t, content, read(t, s, "chunks/ab/cd", blob.Range{}))
		assert.Equal(t, []string{"chunks/ab/cd"}, keys(t, s, "chunks", 0))
	},

	"a key cannot leave the store": func(t *testing.T, s blob.Store) {
		for _, key := range []string{"", ".", "..", "../x", "a/../../x", "/x", "a/", "a//b", "a/.put-x"} {
			for call, err := range callEach(t.Context(), s, key) {
				assert.ErrorIs(t, err, fs.ErrInvalid, "%s %q", call, key)
			}
		}
	},

	"a cancelled call fails": func(t *testing.T, s blob.Store) {
		write(t, s, "cancelled/a", "x")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for call, err := range callEach(ctx, s, "cancelled/a") {
			assert.ErrorIs(t, err, context.Canceled, call)
		}
		assert.Equal(t, "x", read(t, s, "cancelled/a", blob.Range{}))
	},
}

func TestEveryStoreKeepsTheContract(t *testing.T) {
	s3 := openS3(t, nil)
	for name, store := range map[string]blob.Store{
		"Dir": openDir(t), "S3": s3, "Sub": blob.Sub(openDir(t), "a/b"),
		"EncryptedDir": blob.Encrypt(openDir(t), snapshotkey.New()).KeepingUnreadable(),
		"EncryptedS3":  blob.Encrypt(blob.Sub(s3, "encrypted"), snapshotkey.New()),
	} {
		for behaviour, check := range contract {
			t.Run(name+"/"+behaviour, func(t *testing.T) { check(t, store) })
		}
	}
}

func TestADirHidesWhatACrashLeftAndFollowsNoLink(t *testing.T) {
	dir, outside := openDir(t), t.TempDir()
	write(t, dir, "d/blob", "x")
	require.NoError(t, os.WriteFile(filepath.Join(outside, "file"), nil, 0o600))
	require.NoError(t, dir.Root.WriteFile("d/.put-interrupted", nil, 0o600))
	require.NoError(t, dir.Root.Symlink(outside, "d/link"))
	assert.Equal(t, []string{"d/blob"}, keys(t, dir, "d", 0))
	for call, err := range callEach(t.Context(), dir, "d/link/file") {
		assert.Error(t, err, call)
	}
	assert.FileExists(t, filepath.Join(outside, "file"))
}

func TestABucketThatRefusesIsUnavailableAndNotEmpty(t *testing.T) {
	store := openS3(t, func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	})
	for call, err := range callEach(t.Context(), store, "a") {
		assert.ErrorIs(t, err, blob.ErrUnavailable, call)
		assert.ErrorContains(t, err, "s3://state/team/a", call)
	}
}

func TestAnUploadFromADirIsRetried(t *testing.T) {
	var failed atomic.Bool
	store := openS3(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if failed.Swap(true) {
				next.ServeHTTP(w, r)
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusServiceUnavailable)
		})
	})
	dir := openDir(t)
	write(t, dir, "a", "content")
	require.NoError(t, blob.Copy(t.Context(), store, dir, "a", 7))
	assert.Equal(t, "content", read(t, store, "a", blob.Range{}))

	failed.Store(false)
	encrypted := blob.Encrypt(store, snapshotkey.New())
	require.NoError(t, blob.Copy(t.Context(), encrypted, dir, "a", 7))
	assert.Equal(t, "content", read(t, encrypted, "a", blob.Range{}))
}

func TestAWholeObjectIsNotTakenForARange(t *testing.T) {
	store := openS3(t, func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
			fmt.Fprint(w, "0123456789")
		})
	})
	for _, r := range []blob.Range{{Offset: 1}, {Length: 2}} {
		_, err := store.Open(t.Context(), "a", r)
		assert.ErrorContains(t, err, "ignored the requested range")
	}
}

func write(t *testing.T, s blob.Store, key, content string) {
	t.Helper()
	require.NoError(t, blob.Write(t.Context(), s, key, []byte(content)))
}

func read(t *testing.T, s blob.Store, key string, r blob.Range) string {
	t.Helper()
	content, err := s.Open(t.Context(), key, r)
	require.NoError(t, err)
	defer content.Close()
	text, err := io.ReadAll(content)
	require.NoError(t, err)
	return string(text)
}

func keys(t *testing.T, s blob.Store, dir string, limit int) (all []string) {
	t.Helper()
	for info, err := range s.List(t.Context(), dir, limit) {
		require.NoError(t, err)
		all = append(all, info.Key)
	}
	return all
}

func assertMissing(t *testing.T, s blob.Store, key string) {
	t.Helper()
	_, err := s.Stat(t.Context(), key)
	assert.ErrorIs(t, err, blob.ErrNotFound)
	for _, r := range []blob.Range{{}, {Offset: 1, Length: 1}} {
		_, err = s.Open(t.Context(), key, r)
		assert.ErrorIs(t, err, blob.ErrNotFound)
	}
}

// callEach returns the error of each method for a key.
func callEach(ctx context.Context, s blob.Store, key string) map[string]error {
	errs := map[string]error{"Put": blob.Write(ctx, s, key, []byte("new")), "Delete": s.Delete(ctx, key)}
	_, errs["Open"] = blob.Read(ctx, s, key)
	_, errs["Stat"] = s.Stat(ctx, key)
	_, errs["List"] = blob.ListAll(ctx, s, key)
	return errs
}
