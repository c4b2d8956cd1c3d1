package daemon

import (
	"crypto/ed25519"
	"fmt"
	"net"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator"
)

// startModels serves this machine's model gateways at listener. config must name every listener of the daemon.
func startModels(p *process.Process, dir statedir.Dir, config gateway.Config, listener net.Listener) (models operator.Models, err error) {
	if models.Listener = process.AddressOf(listener); !models.Listener.Addr().IsLoopback() {
		return models, fmt.Errorf("--model-gateway %s is not on loopback, and identities reach it unencrypted: use 127.0.0.1:PORT", models.Listener)
	}
	upstream, err := gateway.NewUpstream(config)
	if err != nil {
		return models, err
	}
	if models.Key, err = model.LoadKey(dir.Path(statedir.ModelCallerKey)); err != nil {
		p.Log.Warn("the key that signs model calls is not saved, and the next start makes another", "error", err)
	}
	if models.Ledger, err = model.OpenLedger(dir.Path(statedir.ModelUsage)); err != nil {
		return models, err
	}
	p.OnStop(models.Ledger.Close)
	models.Server, err = model.NewServer(model.Options{
		Keys: []ed25519.PublicKey{models.Key.Public().(ed25519.PublicKey)}, Transport: upstream, Ledger: models.Ledger, Log: p.Log,
	})
	if err != nil {
		return models, err
	}
	p.Defer(models.Server.Close)
	p.Serve(listener, models.Server)
	return models, p.Registry.Register(models.Server)
}
