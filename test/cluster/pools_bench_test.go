//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// BenchmarkPolicyChangeOnAPool times a change from before its write until a watch shows it Enforced, which follows the
// acknowledgement for every actor. It does its own rounds, so run it with -benchtime 1x.
func BenchmarkPolicyChangeOnAPool(b *testing.B) {
	const actors, rounds = 50, 20
	p := newPool(b, 2, actors/2)
	origins := []string{p.HTTPS("even.test", rig.Text("x")).URL, p.HTTPS("odd.test", rig.Text("x")).URL}
	p.grant(origins[1])
	p.template()
	for i := range actors {
		p.create(fmt.Sprint("a", i))
	}
	policies := p.watch(&v1alpha1.EgressPolicyList{})

	var times []time.Duration
	for round := range rounds {
		began := time.Now()
		p.grant(origins[round%2])
		for enforced := false; !enforced; {
			event := <-policies
			policy, ok := event.Object.(*v1alpha1.EgressPolicy)
			require.True(b, ok, "the watch has ended: %v", event.Object)
			shown := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionEnforced)
			enforced = shown != nil && shown.Reason == v1alpha1.ReasonEnforced && shown.ObservedGeneration == int64(round+2)
		}
		times = append(times, time.Since(began))
		name := fmt.Sprint("a", round*actors/rounds)
		require.True(b, p.reaches(name, origins[round%2]))
		require.False(b, p.reaches(name, origins[1-round%2]))
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(times[rounds/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(times[rounds-1].Milliseconds()), "slowest-ms")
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
