//go:build cluster

package cluster

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// stored reports whether the shared store has anything of a snapshot.
func (p *pool) stored(snapshot string) (found bool) {
	for object := range p.S3().ListObjects(p.t.Context(), kube.SnapshotBucket, minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(p.t, object.Err)
		found = found || strings.Contains(object.Key, snapshot)
	}
	return found
}

func TestPoolBuildsRunsAndMovesActors(t *testing.T) {
	t.Parallel()
	p := newPool(t, 2, 0)
	skills := p.HTTPS("skills.test", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "a skill")
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
	var golden, boot string

	p.run("AGoldenBuildIsDeniedNamedGrantedAndStored", func(t *testing.T, p *pool) {
		p.grant("https://other.test")
		p.template("-fetch", skills.URL, "-retry")
		denied := poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionStartupFetchFailed, v1alpha1.ReasonDenied)
		require.Contains(t, denied.Message, "skills.test")
		p.grant(skills.URL)
		poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionReady, v1alpha1.ReasonReady)
		golden = kube.Get[v1alpha1.Revision](p.Cluster, kube.Get[v1alpha1.SandboxTemplate](p.Cluster, "app").Status.ReadyRevision).Status.Snapshot
		require.True(t, p.stored(golden))
		p.create("a")
		state := p.state("a", "/count")
		require.Equal(t, "a skill", state.Skill)
		boot = state.Boot
	})

	p.run("ALiveRevocationClosesAnActorsConnection", func(t *testing.T, p *pool) {
		p.ask(p.token, http.MethodGet, "a", "/hold?url="+url.QueryEscape(skills.URL+"/stream"))
		require.Equal(t, 1, p.state("a", "/").Held)
		p.grant("https://other.test")
		p.awaitPolicy(v1alpha1.ReasonEnforced)
		require.False(t, p.reaches("a", skills.URL))
		p.Eventually("the actor has seen its stream end", func() bool { return p.state("a", "/").Held == 0 })
	})

	p.run("NoGrantOpensSluicesOwnServices", func(t *testing.T, p *pool) {
		own := "http://sluice-operator." + kube.System + ".svc.cluster.local:7443"
		p.grant(own, skills.URL)
		p.awaitPolicy(v1alpha1.ReasonEnforced)
		_, body := p.ask(p.token, http.MethodGet, "a", "/fetch?url="+url.QueryEscape(own))
		require.Contains(t, body, "403")
	})

	p.run("ADrainedActorMovesWithItsMemory", func(t *testing.T, p *pool) {
		p.awaitWorkers()
		before := kube.Get[v1alpha1.Actor](p.Cluster, "a").Status
		kube.Delete[corev1.Pod](p.In(kube.System), before.Worker)
		after := p.awaitActivation("a", 2).Status
		require.NotEqual(t, before.Worker, after.Worker)
		require.Greater(t, after.Epoch, before.Epoch)
		require.Equal(t, poolState{Boot: boot, Skill: "a skill", Count: 2}, p.state("a", "/count"))
		require.Nil(t, meta.FindStatusCondition(after.Conditions, v1alpha1.ConditionWorkerLost))
		require.True(t, p.reaches("a", skills.URL))
	})

	p.run("AKilledWorkersActorResumesFromItsLastSnapshot", func(t *testing.T, p *pool) {
		p.kill(kube.Get[v1alpha1.Actor](p.Cluster, "a").Status.Worker)
		require.True(t, meta.IsStatusConditionTrue(p.awaitActivation("a", 3).Status.Conditions, v1alpha1.ConditionWorkerLost))
		require.Equal(t, poolState{Boot: boot, Skill: "a skill", Count: 1}, p.state("a", "/"))
		podAwaitEvent(p.Cluster, "a", "WorkerLost: ")
	})

	p.run("DeletionRemovesTheSnapshotsAndThenTheWorkers", func(t *testing.T, p *pool) {
		last := kube.Get[v1alpha1.Actor](p.Cluster, "a").Status
		require.True(t, p.stored(last.Snapshot))
		kube.Delete[v1alpha1.Actor](p.Cluster, "a")
		kube.Delete[v1alpha1.SandboxTemplate](p.Cluster, "app")
		p.Eventually("the snapshots are gone", func() bool { return !p.stored(golden) && !p.stored(last.Snapshot) })
		kube.Delete[v1alpha1.WorkerPool](p.Cluster, "general")
		kube.AwaitGone[corev1.Pod](p.In(kube.System), last.Worker)
	})
}

func TestPoolOfOneWorker(t *testing.T) {
	t.Parallel()
	p := newPool(t, 1, 1)
	kept, added := p.HTTPS("kept.test", rig.Text("x")), p.HTTPS("added.test", rig.Text("x"))
	p.grant(kept.URL)
	p.template()
	worker := p.create("a")

	p.run("TheRouterServesTLSAndAdmitsByRBAC", func(t *testing.T, p *pool) {
		_, err := tls.Dial("tcp", poolRouter+":443", nil)
		require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
		reader := p.caller("reader", "resourceNames: [a], verbs: [get]")
		p.Eventually("the role is in force", func() bool {
			status, _ := p.ask(reader, http.MethodGet, "a", "/")
			return status == http.StatusOK
		})
		for name, c := range map[string]struct {
			token, method, actor string
			want                 int
		}{
			"no token":                {"", http.MethodGet, "a", http.StatusUnauthorized},
			"a false token":           {"false", http.MethodGet, "a", http.StatusUnauthorized},
			"another audience":        {p.Token("caller", "elsewhere"), http.MethodGet, "a", http.StatusUnauthorized},
			"no role":                 {p.Token("stranger"), http.MethodGet, "a", http.StatusForbidden},
			"another verb":            {reader, http.MethodPost, "a", http.StatusForbidden},
			"another actor":           {reader, http.MethodGet, "missing", http.StatusForbidden},
			"allowed on what is gone": {p.token, http.MethodGet, "missing", http.StatusNotFound},
		} {
			status, body := p.ask(c.token, c.method, c.actor, "/count")
			require.Equal(t, c.want, status, "%s: %s", name, body)
		}
		require.Equal(t, 1, p.state("a", "/count").Count, "a refused request reached the actor")
	})

	p.run("OnlySluicesOwnPodsGetACertificate", func(t *testing.T, p *pool) {
		own := p.In(kube.System)
		for refusal, token := range map[string]string{
			"none of Sluice's ServiceAccounts": p.Token("sluice-worker", "sluice"),
			"not a valid one for the audience": own.Token("sluice-worker"),
			"not bound to a pod":               own.Token("sluice-worker", "sluice"),
		} {
			req, err := http.NewRequest(http.MethodPost, "https://sluice-operator."+kube.System+".svc.cluster.local:7443"+pki.EnrollPath, nil)
			require.NoError(t, err)
			status, body := p.send(req, token)
			require.Equal(t, http.StatusForbidden, status)
			require.Contains(t, body, refusal)
		}
	})

	p.run("ASuspendWaitsForARequestAndARequestWakes", func(t *testing.T, p *pool) {
		actors := p.watch(&v1alpha1.ActorList{})
		origin := p.HTTPS("slow.test", func(w http.ResponseWriter, _ *http.Request) {
			assert.NoError(t, p.Client.Patch(t.Context(), &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: "a"}}, poolSuspend()))
			for event := range actors {
				if a, ok := event.Object.(*v1alpha1.Actor); !ok || a.Status.Phase == v1alpha1.ActorSuspending {
					break
				}
			}
			// Long enough for a worker that does not wait to have paused the actor.
			time.Sleep(300 * time.Millisecond)
			fmt.Fprint(w, "x")
		})
		p.grant(origin.URL)
		p.awaitPolicy(v1alpha1.ReasonEnforced)
		require.True(t, p.reaches("a", origin.URL))
		p.suspend("a")
		require.Equal(t, 2, p.state("a", "/count").Count)
	})

	p.run("AFullPoolGivesNoCapacityUntilThereIsRoom", func(t *testing.T, p *pool) {
		p.submit("b")
		poolAwait[v1alpha1.Actor](p, "b", v1alpha1.ConditionReady, v1alpha1.ReasonNoCapacity)
		status, body := p.ask(p.token, http.MethodGet, "b", "/")
		require.Equal(t, http.StatusServiceUnavailable, status)
		require.Contains(t, body, "NoCapacity")
		p.suspend("a")
		p.awaitActivation("b", 1)
	})

	p.run("AWorkerCutOffKeepsItsPolicyExpiryIncluded", func(t *testing.T, p *pool) {
		brief := p.HTTPS("brief.test", rig.Text("x"))
		// Long enough for a busy machine to see the grant and make the cut first.
		expiry := time.Now().Add(30 * time.Second)
		p.grant(kept.URL, fmt.Sprintf("{origin: %q, expiresAt: %q}", brief.URL, expiry.UTC().Format(time.RFC3339)))
		p.awaitPolicy(v1alpha1.ReasonEnforced)
		heal := p.cut(worker)
		require.True(t, p.reaches("b", brief.URL))

		p.grant(added.URL)
		p.Eventually("the grant has expired", func() bool { return !p.reaches("b", brief.URL) })
		require.True(t, p.reaches("b", kept.URL))
		require.False(t, p.reaches("b", added.URL))
		waiting := poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplying)
		require.Contains(t, waiting.Message, "actor/b")

		heal()
		poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplied)
		require.True(t, p.reaches("b", added.URL))
		require.False(t, p.reaches("b", kept.URL))
		p.awaitActivation("b", 1)
	})
}
