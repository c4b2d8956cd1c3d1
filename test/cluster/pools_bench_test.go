//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/baseline"
	"github.com/sluice-dev/sluice/test/fixture/measure"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// awaitEnforced reads a watch of the policy until it shows a generation in force.
func awaitEnforced(b *testing.B, policies <-chan watch.Event, generation int) {
	for event := range policies {
		policy, ok := event.Object.(*v1alpha1.EgressPolicy)
		require.True(b, ok, "the watch has ended: %v", event.Object)
		shown := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionEnforced)
		if shown != nil && shown.Reason == v1alpha1.ReasonEnforced && shown.ObservedGeneration == int64(generation) {
			return
		}
	}
	b.Fatal("the watch has ended")
}

// BenchmarkRevocationOnAPool times a change from before its write until the origin has seen the last of every actor's connections
// close, and until a watch shows the policy Enforced. It does its own rounds, so run it with -benchtime 1x.
func BenchmarkRevocationOnAPool(b *testing.B) {
	const actors, rounds = 200, 11
	p := newPool(b, 2, actors/2)
	closed := make(chan time.Time, actors)
	origin := p.HTTP("stream.test", func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
		closed <- time.Now()
	})
	p.grant("https://other.test")
	p.template()
	const atOnce = 10
	for first := 0; first < actors; first += atOnce {
		for i := range atOnce {
			p.submit(fmt.Sprint("a", first+i))
		}
		for i := range atOnce {
			p.awaitActivation(fmt.Sprint("a", first+i), 1)
		}
	}
	policies := p.watch(&v1alpha1.EgressPolicyList{})
	image := b.TempDir()
	require.NoError(b, rig.BuildImage(image))
	base := baseline.New(b, baseline.Config{Runsc: rig.PlainRunsc(b), PauseImage: image, Image: image, Command: []string{"/workload"}})

	var bare, cut, enforced []float64
	for round := range rounds {
		p.grant(origin.URL)
		awaitEnforced(b, policies, 2*round+2)
		for i := range actors {
			status, body := p.ask(p.token, http.MethodGet, fmt.Sprint("a", i), "/hold?url="+origin.URL)
			require.Equal(b, http.StatusOK, status, body)
		}
		time.Sleep(time.Second)
		bare = append(bare, base.Time())
		require.Empty(b, closed)
		began := time.Now()
		enforced = append(enforced, measure.Milliseconds(func() {
			p.grant("https://other.test")
			awaitEnforced(b, policies, 2*round+3)
		}))
		var last time.Duration
		for range actors {
			select {
			case at := <-closed:
				last = max(last, at.Sub(began))
			case <-time.After(rig.Patience):
				b.Fatal("a connection has outlived its grant")
			}
		}
		cut = append(cut, last.Seconds()*1000)
	}
	restore := measure.Percentile(bare, 50)
	report := func(until string, samples []float64) {
		median := measure.Percentile(samples, 50)
		measure.Verdict(b, fmt.Sprintf("A revocation on a pool of %d actors, until %s, against the baseline restore", actors, until),
			fmt.Sprintf("p50 %.2f times (%.0f and %.0f ms), slowest %.0f ms", median/restore, median, restore, slices.Max(samples)), "at most 1", median <= restore)
	}
	report("the last connection has closed", cut)
	report("the policy is `Enforced`", enforced)
}

// BenchmarkWakeOnAPool times a suspend and the request that ends it, and measures what they ask of the API server.
func BenchmarkWakeOnAPool(b *testing.B) {
	const rounds = 21
	p := newPool(b, 2, 0)
	p.grant("https://other.test")
	p.template()
	p.create("a")
	events := p.watch(&v1alpha1.ActorList{})
	var actor *v1alpha1.Actor
	writes := 0
	await := func(phase v1alpha1.ActorPhase) {
		for actor = nil; actor == nil || actor.Status.Phase != phase; writes++ {
			event := <-events
			actor, _ = event.Object.(*v1alpha1.Actor)
			require.NotNil(b, actor, "the watch has ended: %v", event.Object)
		}
	}
	await(v1alpha1.ActorRunning)

	writes = 0
	var suspends, wakes []time.Duration
	for range rounds {
		time.Sleep(2 * time.Second) // The workers refill.
		began := time.Now()
		require.NoError(b, p.Client.Patch(b.Context(), actor, poolSuspend()))
		await(v1alpha1.ActorSuspended)
		suspends = append(suspends, time.Since(began))

		began = time.Now()
		p.state("a", "/")
		wakes = append(wakes, time.Since(began))
		await(v1alpha1.ActorRunning)
	}
	stored, err := json.Marshal(actor)
	require.NoError(b, err)
	slices.Sort(suspends)
	slices.Sort(wakes)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(suspends[rounds/2].Milliseconds()), "suspend-ms")
	b.ReportMetric(float64(wakes[rounds/2].Milliseconds()), "wake-ms")
	b.ReportMetric(float64(writes)/rounds, "writes/cycle")
	b.ReportMetric(float64(len(stored)), "bytes/actor")
}
