//go:build cluster

package cluster

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// backups names an actor's backups in the shared store, complete or not.
func (p *pool) backups(actor *v1alpha1.Actor) (names []string) {
	for object := range p.S3().ListObjects(p.t.Context(), kube.SnapshotBucket, minio.ListObjectsOptions{Prefix: "sluice/backups/", Recursive: true}) {
		require.NoError(p.t, object.Err)
		if strings.Contains(object.Key, string(actor.UID)) {
			names = append(names, path.Base(path.Dir(object.Key)))
		}
	}
	return names
}

func TestPoolKeepsAnActorsFiles(t *testing.T) {
	t.Parallel()
	p := newPool(t, 2, 0)
	p.grant("https://other.test")
	p.template()
	p.Kubectl("patch", "sandboxtemplate/app", "--type=merge", `--patch={"spec": {"backupInterval": "1s"}}`)
	worker := p.create("a")
	shell := func(p *pool, script string) string { return p.Sluice("exec", "a", "--", "sh", "-c", script) }
	shell(p, "echo first >/note")
	p.state("a", "/count")
	p.Sluice("checkpoint", "a", "early")

	p.run("AKilledWorkerHasThemAll", func(t *testing.T, p *pool) {
		shell(p, "echo second >>/note")
		p.kill(worker)
		require.Equal(t, worker, p.awaitActivation("a", 2).Status.Worker)
		poolAwait[v1alpha1.Actor](p, "a", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonFilesKept)
		require.Equal(t, "first\nsecond\n", shell(p, "cat /note"))
	})

	p.run("ALostWorkersActorBootsOnItsBackup", func(t *testing.T, p *pool) {
		shell(p, "echo third >>/note; (while sleep 1; do date >/busy; done) >/dev/null 2>&1 &")
		actor := kube.Get[v1alpha1.Actor](p.Cluster, "a")
		// A backup goes once a later one is complete. The first to go may have been followed by one from before the write.
		for range 2 {
			var earlier []string
			p.Eventually("there is a backup", func() bool { earlier = p.backups(actor); return len(earlier) > 0 })
			p.Eventually("a later backup is complete", func() bool {
				return !slices.ContainsFunc(p.backups(actor), func(name string) bool { return slices.Contains(earlier, name) })
			})
		}
		// It is cut off first, so that it cannot be drained.
		p.cut(worker)
		kube.Delete[corev1.Pod](p.In(kube.System), worker, client.GracePeriodSeconds(0))
		p.awaitActivation("a", 3)
		poolAwait[v1alpha1.Actor](p, "a", v1alpha1.ConditionMemoryRestored, v1alpha1.ReasonBootedOnBackup)
		require.Equal(t, "first\nsecond\nthird\n", shell(p, "cat /note"))
	})

	p.run("ACheckpointOutlastsItsWorker", func(t *testing.T, p *pool) {
		p.Sluice("revert", "a", "early")
		require.Equal(t, "first\n", shell(p, "cat /note"))
		require.Equal(t, 2, p.state("a", "/count").Count)
	})
}
