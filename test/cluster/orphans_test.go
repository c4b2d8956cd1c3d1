//go:build cluster

package cluster

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/streams"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// spoil has an actor's status hold a time that the API server takes and Go cannot parse, or a right one again.
func (p *pool) spoil(actor string, spoiled bool) {
	when := "2027-01-31T00:00:00Z"
	if spoiled {
		when = strings.ToLower(when)
	}
	p.Kubectl("patch", "actor", actor, "--subresource", "status", "--type", "json", "--patch",
		fmt.Sprintf(`[{"op": "replace", "path": "/status/conditions/0/lastTransitionTime", "value": %q}]`, when))
}

// pruneAtOperator goes around the API server, and returns the status.
func (p *pool) pruneAtOperator() int {
	url := "https://" + leaderPod(p.Cluster).Status.PodIP + ":10250" + streams.ServicePath + servicev1.SluicePruneOrphansProcedure
	req, err := http.NewRequestWithContext(p.t.Context(), http.MethodPost, url, strings.NewReader("{}"))
	require.NoError(p.t, err)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(p.t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

// Orphans are the whole cluster's, so this runs beside no other test.
func TestActorsThatTheClusterLosesOrCannotReadKeepTheirWork(t *testing.T) {
	p := newPool(t, 1, 0)
	var hits atomic.Int32
	origin := p.HTTPS("orphans.test", func(http.ResponseWriter, *http.Request) { hits.Add(1) })
	p.grant(origin.URL)
	p.template()
	for _, name := range []string{"running", "asleep", "doomed", "unreadable"} {
		p.create(name)
		require.Equal(t, 1, p.state(name, "/count").Count)
		if name != "running" {
			p.suspend(name)
		}
	}
	kept, doomed := kube.Get[v1alpha1.Actor](p.Cluster, "unreadable").Status.Snapshot, kube.Get[v1alpha1.Actor](p.Cluster, "doomed").Status.Snapshot
	p.spoil("unreadable", true)
	// The namespace cannot go while it holds an actor that the operator does not see.
	t.Cleanup(func() { p.spoil("unreadable", false) })
	// The operator does not see the deletion of what it cannot read, as it would not after a restore of etcd.
	lose := func(name string) {
		p.spoil(name, true)
		p.Kubectl("patch", "actor", name, "--type", "merge", "--patch", `{"metadata": {"finalizers": null}}`)
		p.Kubectl("delete", "actor", name)
	}

	lose("doomed")
	assert.Contains(t, newCLIUser(t, p.Cluster, "editor", "sluice-edit").refused("prune", "--orphans"), "orphans")
	assert.Equal(t, http.StatusUnauthorized, p.pruneAtOperator())
	assert.True(t, p.stored(doomed))
	p.Eventually("the orphan is pruned", func() bool {
		p.Sluice("prune", "--orphans")
		return !p.stored(doomed)
	})
	assert.True(t, p.stored(kept))

	lose("running")
	lose("asleep")
	p.Eventually("doctor names the orphans", func() bool {
		report := p.Sluice("doctor")
		return strings.Contains(report, "of actor/running") && strings.Contains(report, "of actor/asleep")
	})
	assert.Equal(t, 2, strings.Count(p.Sluice("recover"), "recovered in namespace "+p.Namespace))
	p.spoil("unreadable", false)
	for _, name := range []string{"running", "asleep", "unreadable"} {
		assert.Equal(t, 2, p.state(name, "/count").Count, name)
	}
	assert.True(t, p.reaches("running", origin.URL))
	assert.NotZero(t, hits.Load())
}
