package e2e_test

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// scene is an installation that goes through one fault after another. The actor a1 lives through them all.
type scene struct {
	*rig.Rig
	t    *testing.T
	d    *rig.Daemon
	trap *rig.Trap
	api  *control.Client
	// flags are the daemon's.
	flags []string
	// origin is what the policy api allows at first. hits counts its requests.
	origin *front.Server
	hits   atomic.Int64
	// counts are what each actor has acknowledged.
	counts map[string]int
}

func newScene(t *testing.T) *scene {
	s := &scene{Rig: parallel(t), t: t, counts: map[string]int{}}
	s.trap, s.api = s.NewTrap(), s.Control()
	s.origin = s.HTTP("api.test", func(http.ResponseWriter, *http.Request) { s.hits.Add(1) })
	return s
}

const usesAPI = "egressPolicyRefs: [{name: api}]"

// begin starts the daemon, applies the policy and documents, and creates a1 from their template coder.
func (s *scene) begin(documents ...string) *scene {
	s.serve()
	s.Apply(append(documents, rig.Policy("api", s.origin.URL))...)
	require.NoError(s.t, s.create("a1", "coder"))
	s.count("a1")
	return s
}

func (s *scene) serve() {
	s.t.Helper()
	s.api.Close()
	s.d = s.Serve(s.flags...)
}

func (s *scene) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), rig.Patience)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *scene) create(name, template string) error {
	_, err := s.api.Create(s.ctx(), &servicev1.CreateActorRequest{Name: name, SourceKind: string(v1alpha1.KindSandboxTemplate), SourceName: template})
	return err
}

func (s *scene) suspend(name string) error {
	_, _, err := s.api.Suspend(s.ctx(), "default", name)
	return err
}

func (s *scene) resume(name string) error {
	_, err := s.api.Resume(s.ctx(), "default", name)
	return err
}

func (s *scene) fork(name, child string) error {
	s.counts[child] = s.counts[name]
	_, err := s.api.Fork(s.ctx(), "default", name, child, nil)
	return err
}

func (s *scene) remove(name string) error {
	delete(s.counts, name)
	_, err := s.api.Delete(s.ctx(), &servicev1.DeleteRequest{Ref: control.Ref(v1alpha1.KindActor, "default", name), Wait: true})
	return err
}

func (s *scene) status(name string) rig.Status {
	s.t.Helper()
	obj, err := s.api.Get(s.ctx(), v1alpha1.KindActor, "default", name)
	require.NoError(s.t, err)
	status := obj.(*v1alpha1.Actor).Status
	found := rig.Status{Phase: string(status.Phase), Activations: int(status.Activations), Conditions: status.Conditions}
	if status.LastActivation != nil {
		found.LastActivation.HeadStart = status.LastActivation.HeadStart
	}
	return found
}

func (s *scene) awaitPhase(name, phase string) (status rig.Status) {
	s.t.Helper()
	s.Eventually(name+" is "+phase, func() bool {
		status = s.status(name)
		require.True(s.t, phase == "Failed" || status.Phase != "Failed", "%s has failed: %s", name, status.Condition("Ready").Message)
		return status.Phase == phase
	})
	return status
}

// count checks that an actor answers, and has all that it acknowledged before.
func (s *scene) count(name string) {
	s.t.Helper()
	s.counts[name]++
	require.Equal(s.t, s.counts[name], s.d.State(name, "/count").Count, "the count of %s", name)
}

// tick has an actor print numbers and send them to the origin, for as long as it lives.
func (s *scene) tick(name string) {
	before := s.hits.Load()
	s.d.Get(name, "/tick?url="+url.QueryEscape(s.origin.URL))
	s.Eventually(name+" reaches the origin", func() bool { return s.hits.Load() > before })
}

// killAt kills the daemon at a point of an operation.
func (s *scene) killAt(point crash.Point, operation func() error) {
	s.t.Helper()
	s.t.Log("killing the daemon at", point)
	s.AwaitNoOrphans(s.d)
	s.trap.Set(point)
	_ = operation() // Whether its answer beats the kill is a race.
	s.trap.AwaitKill(s.d.Process)
}

// assertWhole checks that a1 has never gone back to a snapshot, and that nothing is left over.
func (s *scene) assertWhole() {
	s.t.Helper()
	s.count("a1")
	assert.Empty(s.t, s.status("a1").Condition("WorkerLost").Message)
	s.AwaitNoOrphans(s.d)
}
