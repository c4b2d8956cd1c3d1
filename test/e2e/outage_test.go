package e2e_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

const storeUnavailable = "SnapshotStoreUnavailable"

// fault answers a request to the bucket in its place, or returns false to let it through.
type fault func(http.ResponseWriter, *http.Request) bool

// faultyBucket is a real S3 server behind a proxy.
type faultyBucket struct {
	*s3server.Server
	fault atomic.Pointer[fault]
}

// serveWithBucket starts a daemon that keeps its snapshots in a faultyBucket.
func serveWithBucket(t *testing.T, r *rig.Rig, timeout string) (*rig.Daemon, *faultyBucket) {
	b := &faultyBucket{}
	b.Server = s3server.Start(t, s3server.Options{AccessKeyID: "tester", SecretAccessKey: "opensesame", Options: front.Options{
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if fault := b.fault.Load(); fault == nil || !(*fault)(w, req) {
					next.ServeHTTP(w, req)
				}
			})
		},
	}})
	b.MakeBucket(t, "state")
	r.Env = append(r.Env, "AWS_ACCESS_KEY_ID=tester", "AWS_SECRET_ACCESS_KEY=opensesame")
	return r.Serve(b.flag(timeout)), b
}

func (b *faultyBucket) flag(timeout string) string {
	return "--snapshot-store=s3://state/sluice?region=us-east-1&timeout=" + timeout + "&endpoint=" + b.URL
}

func (b *faultyBucket) empty(t *testing.T) bool {
	for object := range b.Client.ListObjectsIter(t.Context(), "state", minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(t, object.Err)
		return false
	}
	return true
}

// dropLocalCopies leaves the daemon as a worker that has never had the snapshots.
func dropLocalCopies(t *testing.T, r *rig.Rig) {
	images, err := filepath.Glob(filepath.Join(r.StateDir, "snapshots", ".images", "*"))
	require.NoError(t, err)
	for _, dir := range append(snapshotDirs(t, r), images...) {
		require.NoError(t, os.RemoveAll(dir))
	}
}

func TestASnapshotStoreThatFailsIsNamedAndOutlasted(t *testing.T) {
	for name, broken := range map[string]fault{
		"down": func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) },
		// Only the pages hang, so each try is cut short in its middle.
		"hanging": func(_ http.ResponseWriter, req *http.Request) bool {
			hangs := strings.Contains(req.URL.Path, "/pages.img") && req.Method != http.MethodDelete
			if hangs {
				_, _ = io.Copy(io.Discard, req.Body)
				<-req.Context().Done()
			}
			return hangs
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := parallel(t)
			d, bucket := serveWithBucket(t, r, "1s")
			bucket.fault.Store(&broken)
			r.Apply(rig.Template("coder", "", "spares: 0"))
			assert.Contains(t, r.AwaitReason("sandboxtemplate/coder", storeUnavailable).Condition("Ready").Message, "s3://state/sluice/")
			bucket.fault.Store(nil)
			r.Await("sandboxtemplate/coder", "Ready")
			r.Must("create", "a1", "--from", "sandboxtemplate/coder")
			d.State("a1", "/count")

			bucket.fault.Store(&broken)
			r.Apply("kind: Actor\nmetadata: {name: a1}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}, state: Suspended}")
			r.Eventually("the suspend has failed", func() bool { return r.Status("actor/a1").Condition("Suspended").Reason == storeUnavailable })
			bucket.fault.Store(nil)
			r.AwaitReason("actor/a1", "Suspended")

			dropLocalCopies(t, r)
			bucket.fault.Store(&broken)
			status, body := d.Get("a1", "/count")
			assert.Equal(t, http.StatusServiceUnavailable, status)
			assert.Contains(t, body, storeUnavailable)
			bucket.fault.Store(nil)
			r.Await("actor/a1", "Ready")
			assert.Equal(t, 2, d.State("a1", "/count").Count)

			r.Must("delete", "--wait", "actor/a1")
			r.Must("delete", "--wait", "sandboxtemplate/coder")
			r.Eventually("what the failed tries uploaded is gone too", func() bool { return bucket.empty(t) })
		})
	}
}

func TestAnActorRunsOnWhileItsSnapshotStoreIsDown(t *testing.T) {
	r := parallel(t)
	d, bucket := serveWithBucket(t, r, "20s")
	// A store that is slow, and now and then refuses, fails nothing.
	var requests atomic.Int64
	bucket.fault.Store(new(fault(func(w http.ResponseWriter, _ *http.Request) bool {
		time.Sleep(50 * time.Millisecond)
		refused := requests.Add(1)%8 == 0
		if refused {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return refused
	})))
	r.Apply(rig.Template("coder", "", "spares: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.State("a1", "/count")
	r.Must("suspend", "a1")

	bucket.fault.Store(new(fault(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })))
	assert.Equal(t, 2, d.State("a1", "/count").Count, "the local copy serves")
	assert.Contains(t, r.Try("suspend", "a1").Stderr, "the snapshot store is unavailable")
	assert.Equal(t, 3, d.State("a1", "/count").Count)
	bucket.fault.Store(nil)
	r.Must("suspend", "a1")
}

func TestAResolverThatFailsIsNamedAndOutlasted(t *testing.T) {
	for name, breakIt := range map[string]func(*rig.Rig){
		"failing": func(r *rig.Rig) { r.Resolver.Fail("skills.test") },
		"silent":  func(r *rig.Rig) { r.Resolver.Ignore("skills.test") },
	} {
		t.Run(name, func(t *testing.T) {
			r := parallel(t)
			skills := r.HTTPS("skills.test", rig.Text("juggling"))
			d := r.Serve()
			named := func(object string) {
				fetch := r.AwaitReason(object, "StartupFetchFailed").Condition("StartupFetchFailed")
				assert.Equal(t, "DNSFailure", fetch.Reason)
				assert.Contains(t, fetch.Message, "skills.test")
			}
			breakIt(r)
			r.Apply(rig.Policy("skills", skills.URL), rig.Template("coder", fetching(skills.URL, "-refetch"), usesSkills, "spares: 0"))
			named("sandboxtemplate/coder")
			r.Resolver.Set("skills.test", "127.0.0.1")
			r.Await("sandboxtemplate/coder", "Ready")
			r.Must("create", "a1", "--from", "sandboxtemplate/coder")
			d.State("a1", "/count")

			breakIt(r)
			r.Must("suspend", "a1")
			// The next daemon has cached no address.
			require.Zero(t, d.Stop(interrupt).Code)
			d = r.Serve()
			// It succeeds if the workload is still waiting for its answer.
			r.Try("resume", "a1")
			named("actor/a1")
			r.Resolver.Set("skills.test", "127.0.0.1")
			r.Await("actor/a1", "Ready")
			assert.Equal(t, 2, d.State("a1", "/count").Count)
		})
	}
}

func TestAnUnfinishedUploadIsDeletedOnlyIfTheStoreBeganIt(t *testing.T) {
	r := parallel(t)
	r.SweepOnFailure()
	d, bucket := serveWithBucket(t, r, "20s")
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	var finishing atomic.Bool
	bucket.fault.Store(new(fault(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.Method != http.MethodPut || !strings.Contains(req.URL.Path, "/snapshots/state-") || !strings.HasSuffix(req.URL.Path, "manifest.sha256") {
			return false
		}
		finishing.Store(true)
		_, _ = io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
		return true
	})))
	r.Start("suspend", "a1")
	r.Eventually("all but the last object is uploaded", finishing.Load)
	d.Stop(syscall.SIGKILL)
	r.Reboot()
	bucket.fault.Store(nil)
	bucket.Put(t, "state", "sluice/snapshots/state-unknown/delta/pages.img.zst", []byte("memory"))
	uploads := func() (names []string) {
		for object := range bucket.Client.ListObjectsIter(t.Context(), "state", minio.ListObjectsOptions{Prefix: "sluice/snapshots/state-", Recursive: true}) {
			require.NoError(t, object.Err)
			names = append(names, strings.Split(object.Key, "/")[2])
		}
		return slices.Compact(names)
	}
	require.Len(t, uploads(), 2)

	r.Serve("--snapshot-store", "s3://state/sluice?region=us-east-1&endpoint="+bucket.URL).AwaitOutput("keeping orphans")
	r.Eventually("the crash's leftover is gone", func() bool { return slices.Equal(uploads(), []string{"state-unknown"}) })
	assert.Contains(t, r.Must("prune", "--orphans"), "removed incomplete snapshot state-unknown")
	assert.Empty(t, uploads())
}
