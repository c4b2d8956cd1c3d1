package snapshot_test

import (
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

// interceptor lets a test act before each request to the bucket, or in its place.
type interceptor struct {
	before atomic.Pointer[func(http.ResponseWriter, *http.Request) (pass bool)]
}

func (i *interceptor) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if before := i.before.Load(); before == nil || (*before)(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// at calls act before the request of this number, counted from 0, and reports later whether there were as many.
func (i *interceptor) at(number int, act func(http.ResponseWriter) (pass bool)) (reached func() bool) {
	var count atomic.Int64
	i.before.Store(new(func(w http.ResponseWriter, _ *http.Request) bool { return count.Add(1)-1 != int64(number) || act(w) }))
	return func() bool {
		i.before.Store(nil)
		return count.Load() > int64(number)
	}
}

func forbid(w http.ResponseWriter) (pass bool) {
	w.WriteHeader(http.StatusForbidden)
	return false
}

func TestABaseOutlivesItsNameInTheBucket(t *testing.T) {
	server, ctx := startS3(t), t.Context()
	first := share(t, server, t.TempDir(), 1<<20)
	publish(t, first, "a1", "abX", publish(t, first, "golden", "abc"))
	assert.Len(t, objects(t, server, "/pages.img"), 1)

	dir := t.TempDir()
	second := uncached(share(t, server, dir, 1<<20))
	assertHolds(t, second, "a1", "abX")
	assert.Empty(t, namesIn(t, dir, ".bases"), "the copy of the golden snapshot serves")
	flip(t, filepath.Join(dir, "golden", "image", "pages.img"), 0)
	assertHolds(t, second, "a1", "abX")

	require.NoError(t, first.Delete(ctx, "golden"))
	publish(t, first, "golden", "def")
	third := share(t, server, t.TempDir(), 1<<20)
	assertHolds(t, third, "golden", "def")
	assertHolds(t, third, "a1", "abX")
	require.NoError(t, third.Delete(ctx, "a1"))
	require.NoError(t, third.Delete(ctx, "golden"))
	assert.Empty(t, objects(t, server, ""))
}

// One worker deletes the last snapshot that needs a base, and at each of its requests in turn another publishes one.
func TestAPublishAtAnyStepOfACollectionKeepsItsBase(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		publisher, collector := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
		writer, _, err := sealPages(publisher, "a1", "abX", publish(t, publisher, "golden", "abc"))
		require.NoError(t, err)
		publishOnce := sync.OnceValue(func() error { return writer.Publish(ctx) })
		done := hook.at(step, func(http.ResponseWriter) bool { return publishOnce() == nil })
		require.NoError(t, collector.Delete(ctx, "golden"))
		reached = done()
		require.NoError(t, publishOnce())

		assertHolds(t, collector, "a1", "abX")
		require.NoError(t, collector.Delete(ctx, "a1"))
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}

func TestACollectionAtAnyStepOfAPublishKeepsItsBase(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		publisher, collector := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
		golden := publish(t, publisher, "golden", "abc")
		done := hook.at(step, func(http.ResponseWriter) bool { return assert.NoError(t, collector.Delete(ctx, "golden")) })
		publish(t, publisher, "a1", "abX", golden)
		reached = done()

		require.NoError(t, collector.Delete(ctx, "golden"))
		assertHolds(t, collector, "a1", "abX")
		require.NoError(t, collector.Delete(ctx, "a1"))
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}

func TestDeleteClearsAPublishAndADeleteThatWereCutShortAtAnyStep(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		dir := t.TempDir()
		golden := publish(t, open(t, dir), "golden", "abc")
		store := share(t, server, dir, 1<<20)
		writer, _, err := sealPages(store, "a1", "abX", golden)
		require.NoError(t, err)
		done := hook.at(step, forbid)
		if err = writer.Publish(ctx); err == nil {
			err = store.Delete(ctx, "a1")
		}
		if reached = done(); reached {
			require.ErrorIs(t, err, snapshot.ErrUnavailable)
		}
		require.NoError(t, writer.Discard())
		require.NoError(t, store.Delete(ctx, "a1"))
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}

func TestABucketThatStallsInMidAnswerIsGivenUpOn(t *testing.T) {
	var hook interceptor
	server := startS3Behind(t, hook.wrap)
	publish(t, share(t, server, t.TempDir(), 1<<20), "golden", "abc")
	bucket, err := snapshot.OpenBucket("s3://state/team/a?region=us-east-1&timeout=200ms&endpoint="+server.URL, nil, keys)
	require.NoError(t, err)
	dir := t.TempDir()
	store := open(t, dir)
	store.Share(bucket, 1<<20)
	hook.before.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("Content-Length", "1000")
		w.Header().Set("Last-Modified", "Mon, 02 Jan 2006 15:04:05 GMT")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return false
	}))
	_, err = store.Load(t.Context(), "golden")
	require.ErrorIs(t, err, snapshot.ErrUnavailable)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Empty(t, namesIn(t, dir, ".staging"))
}
