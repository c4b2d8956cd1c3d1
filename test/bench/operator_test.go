package bench_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// fleet is a daemon whose actors all come from one template, which has one policy.
type fleet struct {
	*rig.Rig
	b      *testing.B
	daemon *rig.Daemon
	client *control.Client
}

func newFleet(b *testing.B) *fleet { return newFleetOf(b, goServer(), 0) }

func newFleetOf(b *testing.B, s server, spares int) *fleet {
	return newFleetOn(b, rig.New(b), s, spares)
}

func newFleetOn(b *testing.B, r *rig.Rig, s server, spares int) *fleet {
	f := &fleet{Rig: r, b: b}
	f.daemon = f.Serve()
	f.client = control.Dial(filepath.Join(f.StateDir, "sluice.sock"))
	b.Cleanup(f.client.Close)
	f.Apply(rig.Policy("shared", "https://other.test"), s.template(spares))
	f.Await("sandboxtemplate/coder", "Ready")
	return f
}

func fleetActor(name string, state v1alpha1.ActorState) *v1alpha1.Actor {
	actor := v1alpha1.KindActor.New().(*v1alpha1.Actor)
	actor.ObjectMeta = metav1.ObjectMeta{Namespace: v1alpha1.DefaultNamespace, Name: name}
	actor.Spec = v1alpha1.ActorSpec{SourceRef: v1alpha1.SourceRef{Kind: v1alpha1.KindSandboxTemplate, Name: "coder"}, State: state}
	return actor
}

// forEach calls do for the actors PREFIX0, PREFIX1 and so on, several at a time.
func (f *fleet) forEach(prefix string, count, atOnce int, do func(name string) error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error { return do(prefix + strconv.Itoa(i)) })
	}
	require.NoError(f.b, group.Wait())
}

func (f *fleet) create(name string, state v1alpha1.ActorState) error {
	source := fleetActor(name, state).Spec.SourceRef
	_, err := f.client.Create(f.b.Context(), &servicev1.CreateActorRequest{
		Name: name, SourceKind: string(source.Kind), SourceName: source.Name, Suspended: state == v1alpha1.StateSuspended,
	})
	return err
}

func (f *fleet) remove(name string) error {
	_, err := f.client.Delete(f.b.Context(), &servicev1.DeleteRequest{Ref: control.Ref(v1alpha1.KindActor, "", name), Wait: true})
	return err
}

// allow replaces the policy, and returns once that is in force.
func (f *fleet) allow(origin string) {
	policy := v1alpha1.KindEgressPolicy.New().(*v1alpha1.EgressPolicy)
	policy.Namespace, policy.Name = v1alpha1.DefaultNamespace, "shared"
	policy.Spec.Destinations = []v1alpha1.Destination{{Origin: origin}}
	_, err := f.client.Apply(f.b.Context(), []v1alpha1.Object{policy}, control.ApplyOptions{Wait: true})
	require.NoError(f.b, err)
}

// BenchmarkRevocation times from an apply until the origin has seen the last of every actor's connections close.
func BenchmarkRevocation(b *testing.B) {
	const actors, rounds = 200, 100
	f, base := newFleet(b), newBaseline(b, goServer())
	// The baseline runs beside no busy sandbox, which would slow it.
	var bare []float64
	for range 11 {
		bare = append(bare, base.Time())
	}
	closed := make(chan time.Time, actors)
	origin := f.HTTP("stream.test", func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
		closed <- time.Now()
	})
	f.forEach("a", actors, 4, func(name string) error { return f.create(name, v1alpha1.StateRunning) })
	defer f.forEach("a", actors, 4, f.remove)

	measure := func(rounds int, revoke func()) (samples []float64) {
		for range rounds {
			f.allow(origin.URL)
			f.forEach("a", actors, 8, func(name string) error {
				status, body, err := f.daemon.Send(name, "/hold?url="+origin.URL)
				if err == nil && status != http.StatusOK {
					err = fmt.Errorf("%s opened no connection: %s", name, strings.TrimSpace(body))
				}
				return err
			})
			require.Empty(b, closed)
			began := time.Now()
			revoke()
			var times []time.Time
			for patience := time.After(rig.Patience); len(times) < actors; {
				select {
				case at := <-closed:
					times = append(times, at)
				case <-patience:
					b.Fatalf("%d connections outlived their grant", actors-len(times))
				}
			}
			samples = append(samples, slices.MaxFunc(times, time.Time.Compare).Sub(began).Seconds()*1000)
		}
		return samples
	}
	spread := func(samples []float64) string {
		return fmt.Sprintf("p50 %.0f ms, p95 %.0f ms, p99 %.0f ms, of %d", percentile(samples, 50), percentile(samples, 95), percentile(samples, 99), len(samples))
	}
	applies := measure(rounds, func() { f.allow("https://other.test") })
	ratio := percentile(applies, 99) / percentile(bare, 50)
	verdict(b, fmt.Sprintf("An apply to the last connection closed, %d running actors, against the baseline restore", actors),
		fmt.Sprintf("p99 %.2f times (%s; the baseline %.0f ms)", ratio, spread(applies), percentile(bare, 50)), "at most 0.2", ratio <= 0.2)
	file := f.File("revoke.yaml", rig.Manifest(rig.Policy("shared", "https://other.test")))
	b.Log("from the start of `sluice apply`:", spread(measure(rounds/5, func() { f.Must("apply", "--wait", "-f", file) })))
}

// suspendedManifest is a file of actors that have never run.
func (f *fleet) suspendedManifest(count int) string {
	documents := make([]string, count)
	for i := range documents {
		documents[i] = fmt.Sprintf("kind: Actor\nmetadata: {name: asleep%d}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}, state: Suspended}", i)
	}
	return f.File("asleep.yaml", rig.Manifest(documents...))
}

// applySuspended returns once the actors are suspended. It looks at every hundredth, since asking about all would take as long again.
func (f *fleet) applySuspended(count int) {
	f.Must("apply", "--wait", "-f", f.suspendedManifest(count))
	for i := count - 1; i >= 0; i -= 100 {
		f.Eventually("the actors are suspended", func() bool {
			actor, err := f.client.Get(f.b.Context(), v1alpha1.KindActor, v1alpha1.DefaultNamespace, fmt.Sprint("asleep", i))
			require.NoError(f.b, err)
			return actor.(*v1alpha1.Actor).Status.Phase == v1alpha1.ActorSuspended
		})
	}
}

func (f *fleet) deleteSuspended(count int) {
	f.Must("delete", "--wait", "-f", f.suspendedManifest(count))
}

// BenchmarkSuspendedActors compares a daemon that has 10,000 suspended actors with one that has 10.
func BenchmarkSuspendedActors(b *testing.B) {
	const rounds, suspended = 40, 10_000
	// tolerance is for noise: the two medians are of the same work, so either may be the larger.
	const tolerance = 1.1
	few, many := newFleet(b), newFleet(b)
	few.applySuspended(10)
	applying := millisecondsOf(func() { many.applySuspended(suspended) })
	for _, f := range []*fleet{few, many} {
		require.NoError(b, f.create("awake", v1alpha1.StateRunning))
	}

	var changes []float64
	creations := map[*fleet][]float64{}
	order := []*fleet{few, many}
	for round := range rounds {
		changes = append(changes, millisecondsOf(func() { many.allow(fmt.Sprintf("https://host%d.test", round)) }))
		slices.Reverse(order)
		for _, f := range order {
			creations[f] = append(creations[f], millisecondsOf(func() { require.NoError(b, f.create("new", v1alpha1.StateRunning)) }))
			require.NoError(b, f.remove("new"))
		}
	}
	slowest := slices.Max(changes)
	verdict(b, "A policy change, 10,000 suspended actors",
		fmt.Sprintf("p50 %.1f ms, slowest %.1f ms", percentile(changes, 50), slowest), "≤ 2 s", slowest <= 2000)
	withFew, withMany := percentile(creations[few], 50), percentile(creations[many], 50)
	verdict(b, "Creating an actor beside 10,000 suspended ones, against 10",
		fmt.Sprintf("%.2f× (%.0f ms, %.0f ms)", withMany/withFew, withMany, withFew), "no slower, within 10%", withMany <= tolerance*withFew)
	deleting := millisecondsOf(func() { many.deleteSuspended(suspended) })
	verdict(b, "Deleting 10,000 suspended actors, against applying them",
		fmt.Sprintf("%.2f times (%.1f and %.1f s)", deleting/applying, deleting/1000, applying/1000), "at most 2", deleting <= 2*applying)
}
