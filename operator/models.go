package operator

import (
	"context"
	"crypto/ed25519"
	"net/netip"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/fleet"
	"github.com/sluice-dev/sluice/operator/internal/gateways"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/operator/store"
)

// Models is what an operator needs for the ModelGateways that are not external. It stays the caller's to close.
type Models struct {
	// Key signs the identities of callers.
	Key ed25519.PrivateKey
	// Server trusts Key, charges Ledger, and is served at Listener, which must be one of the worker's own. A cluster has
	// none of the three.
	Server   *model.Server
	Ledger   *model.Ledger
	Listener netip.AddrPort
}

// ClusterJobs is for package cluster alone.
type ClusterJobs interface {
	jobs.Runner
	// Standings is a grants.JobStandings.
	Standings(*v1alpha1.AgentSandbox) []fleet.Standing
}

func (m Models) issuer() grants.Issuer { return grants.Issuer{Key: m.Key, Listener: m.Listener} }

func (m Models) host(r store.Reader) gateways.Host {
	return gateways.Local{Store: r, Server: m.Server, Ledger: m.Ledger}
}

// serveGateways comes before any sandbox that an earlier operator left gets its egress back and makes a call.
func (o *Operator) serveGateways(ctx context.Context) {
	for _, gateway := range o.store.List(v1alpha1.KindModelGateway, "") {
		_ = o.gateways.Reconcile(ctx, store.KeyOf(gateway)) // The queue tries again, and reports it.
	}
}

// Changed is for package cluster alone. It says that the pod of a job, or what serves a gateway, has changed.
func (o *Operator) Changed(key store.Key) {
	o.actors.Changed(key)
	o.jobs.Changed(key)
	o.gateways.Changed(key)
}
