package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"net"
	"os"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/operator"
)

// What the state directory holds for model gateways.
const (
	callerKeyFile = "model-caller.key"
	usageFile     = "model-usage"
)

// startModels serves this machine's model gateways at listener. extras must name every listener of the daemon.
func (d *daemon) startModels(config gateway.Config, extras hostExtras, listener net.Listener) (models operator.Models, err error) {
	if models.Listener = addressOf(listener); !models.Listener.Addr().IsLoopback() {
		return models, fmt.Errorf("--model-gateway %s is not on loopback, and identities reach it unencrypted: use 127.0.0.1:PORT", models.Listener)
	}
	config.OwnListeners, config.Logger = extras.listeners, d.log
	upstream, err := gateway.NewUpstream(config)
	if err != nil {
		return models, err
	}
	if models.Key, err = loadCallerKey(d.globals.path(callerKeyFile)); err != nil {
		d.log.Warn("the key that signs model calls is not saved, and the next start makes another", "error", err)
	}
	if models.Ledger, err = model.OpenLedger(d.globals.path(usageFile)); err != nil {
		return models, err
	}
	d.stops.Push(models.Ledger.Close)
	models.Server, err = model.NewServer(model.Options{
		Keys: []ed25519.PublicKey{models.Key.Public().(ed25519.PublicKey)}, Transport: upstream, Ledger: models.Ledger, Log: d.log,
	})
	if err != nil {
		return models, err
	}
	d.stops.Push(func() error {
		models.Server.Close()
		return nil
	})
	d.serveHTTP(listener, models.Server)
	return models, d.registry.Register(models.Server)
}

// loadCallerKey replaces a key that is missing or torn. That loses nothing: a daemon gives every sandbox its identity
// anew when it starts. So the key that it returns serves even with an error, which is that of saving it.
func loadCallerKey(path string) (ed25519.PrivateKey, error) {
	seed, err := os.ReadFile(path)
	if err != nil || len(seed) != ed25519.SeedSize {
		seed = make([]byte, ed25519.SeedSize)
		rand.Read(seed)
		err = os.WriteFile(path, seed, 0o600)
	}
	return ed25519.NewKeyFromSeed(seed), err
}
