package gateways

import (
	"context"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// Local is the Host of one machine. Without a Server it has external gateways only.
type Local struct {
	Store  store.Reader
	Server *model.Server
	Ledger *model.Ledger
}

// Serve implements Host.
func (l Local) Serve(ctx context.Context, gateway *v1alpha1.ModelGateway, routes []model.Route) (Outcome, error) {
	switch {
	case gateway.Spec.External != nil:
		return Outcome{}, l.Remove(ctx, store.KeyOf(gateway))
	case l.Server == nil:
		return Outcome{Obstacle: failure.NotReady(v1alpha1.ReasonNoCapacity, "this operator was given no model server")}, nil
	}
	if err := l.Server.SetGateway(gateway.Namespace, gateway.Name, routes); err != nil {
		return Outcome{}, err
	}
	return Outcome{}, Fold(l.Ledger, Foldable(l.Store, gateway, l.Ledger.Report(gateway.Namespace).Entries))
}

// Remove implements Host.
func (l Local) Remove(_ context.Context, key store.Key) error {
	if l.Server != nil {
		l.Server.RemoveGateway(key.Namespace, key.Name)
	}
	return nil
}
