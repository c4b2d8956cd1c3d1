package e2e_test

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// objects maps each key in the bucket to its content. An object that is deleted meanwhile is left out.
func (b *faultyBucket) objects(t *testing.T) map[string]string {
	all := map[string]string{}
	for info := range b.Client.ListObjectsIter(t.Context(), "state", minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(t, info.Err)
		object, err := b.Client.GetObject(t.Context(), "state", info.Key, minio.GetObjectOptions{})
		require.NoError(t, err)
		var content strings.Builder
		if _, err := io.Copy(&content, object); minio.ToErrorResponse(err).Code != minio.NoSuchKey {
			require.NoError(t, err)
			all[info.Key] = content.String()
		}
		require.NoError(t, object.Close())
	}
	return all
}

func assertEncrypted(t *testing.T, objects map[string]string) {
	require.NotEmpty(t, objects)
	for key, content := range objects {
		assert.True(t, strings.HasPrefix(content, "\x89SLUICE"), key)
		// These are in a manifest, and in gVisor's state and the workload's memory.
		for _, marker := range []string{"formatVersion", "/workload", "runtime.main"} {
			assert.False(t, strings.Contains(content, marker), "%s has %q", key, marker)
		}
	}
}

func TestTheBucketIsEncryptedAndAWrongKeyChangesNothingInIt(t *testing.T) {
	r := parallel(t)
	d, bucket := serveWithBucket(t, r, "20s")
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.State("a1", "/count")
	r.Must("suspend", "a1")
	r.Must("create", "deleted", "--from", "sandboxtemplate/coder")
	r.Must("suspend", "deleted")
	d.Stop(syscall.SIGUSR1)
	dropLocalCopies(t, r)
	before := bucket.objects(t)
	assertEncrypted(t, before)

	file, record := filepath.Join(r.StateDir, "snapshot.key"), filepath.Join(r.StateDir, "snapshot-key-id")
	backup, id := readFile(t, file), strings.TrimSpace(readFile(t, record))
	assert.NotContains(t, d.Output(), strings.Fields(backup)[len(strings.Fields(backup))-1])
	require.NoError(t, os.Remove(file))
	assert.Contains(t, r.Launch(r.ServeCommand(bucket.flag("20s"))).Wait().Stderr, "encrypted under key "+id+": restore it from your backup")

	require.NoError(t, os.Remove(record))
	d = r.Serve(bucket.flag("20s"))
	refusal := "it needs key " + id + ", and this installation has only " + strings.TrimSpace(readFile(t, record))
	assert.Contains(t, r.Try("resume", "a1").Stderr, refusal)
	assert.Contains(t, r.Try("create", "a2", "--from", "sandboxtemplate/coder").Stderr, refusal)
	r.Must("delete", "--wait", "actor/deleted")
	assert.Contains(t, r.Try("recover").Stderr, refusal)
	assert.Contains(t, r.Try("prune", "--orphans").Stderr, "kept 1 ")
	assert.True(t, maps.Equal(before, bucket.objects(t)), "the bucket has changed")
	assert.Contains(t, r.Must("prune", "--orphans", "--other-installations"), "removed snapshot")
	d.Stop(syscall.SIGUSR1)

	pasted := "\ufeff" + strings.ReplaceAll(readFile(t, file)+backup, "\n", " \r\n")
	d = r.Serve(bucket.flag("20s"), "--snapshot-key", r.File("keys", pasted))
	r.Must("resume", "a1")
	assert.Equal(t, 2, d.State("a1", "/count").Count)
}

func TestAnActorOfTheLastReleaseResumesFromItsBucketAndIsEncryptedFromThenOn(t *testing.T) {
	r := parallel(t)
	current := r.Program
	r.Program = releasedSluice(t)
	d, bucket := serveWithBucket(t, r, "20s")
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	want := changeContent(t, r, d, "a1")
	r.Must("suspend", "a1")
	d.Stop(syscall.SIGUSR1)
	dropLocalCopies(t, r)
	plain := bucket.objects(t)

	r.Program = current
	d = r.Serve(bucket.flag("20s"))
	r.Must("resume", "a1")
	assert.Equal(t, want, contentOf(t, r, d, "a1"))
	r.Must("suspend", "a1")
	assert.True(t, strings.HasSuffix(r.Status("actor/a1").Snapshot, snapshotkey.NameSuffix))
	d.Stop(syscall.SIGUSR1)
	dropLocalCopies(t, r)
	added := bucket.objects(t)
	for key := range plain {
		delete(added, key)
		if strings.Contains(key, "/copies/") {
			require.NoError(t, bucket.Client.RemoveObject(t.Context(), "state", key, minio.RemoveObjectOptions{}))
		}
	}
	assertEncrypted(t, added)

	d = r.Serve(bucket.flag("20s"))
	r.Must("resume", "a1")
	assert.Equal(t, want, contentOf(t, r, d, "a1"))
	r.Must("restart", "a1")
	assert.Equal(t, want.Files, contentOf(t, r, d, "a1").Files)
}

func TestAPlainSnapshotThatAppearsInTheBucketIsRecoveredOnlyWithConsent(t *testing.T) {
	r := parallel(t)
	current := r.Program
	r.Program = releasedSluice(t)
	d, bucket := serveWithBucket(t, r, "20s")
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	inShell(r, "a1", "echo planted >/notes")
	r.Must("suspend", "a1")
	planted := r.Status("actor/a1").Snapshot
	d.Stop(syscall.SIGUSR1)
	dropLocalCopies(t, r)
	require.NoError(t, os.Remove(filepath.Join(r.StateDir, "store.db")))

	r.Program = current
	d = r.Serve(bucket.flag("20s"))
	assert.Contains(t, r.Try("recover").Stderr, "--recover-plain-snapshots")
	assert.Empty(t, r.Must("get", "actors", "-o", "name"))
	r.Must("apply", "-f", r.File("claim.yaml", rig.Manifest("kind: Actor\nmetadata: {name: claim}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}, recoverFrom: "+planted+"}")))
	r.Eventually("the claim is refused", func() bool {
		return strings.Contains(r.Status("actor/claim").Condition("Ready").Message, "is no readable orphan")
	})
	r.Must("delete", "--wait", "actor/claim")
	d.Stop(syscall.SIGUSR1)

	r.Serve(bucket.flag("20s"), "--recover-plain-snapshots")
	r.Must("recover")
	recovered := strings.TrimSpace(strings.TrimPrefix(r.Must("get", "actors", "-o", "name"), "actor/"))
	assert.Equal(t, "planted\n", inShell(r, recovered, "cat /notes"))
}
