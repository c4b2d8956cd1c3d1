//go:build !lean

package main

import (
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sluice-dev/sluice/operator/remote"
	"github.com/sluice-dev/sluice/operator/roots"
)

func openCluster(kubeconfig, contextName string) (*remoteCluster, error) {
	// What the libraries log is not for users, and whatever matters comes back as an error.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	cluster, err := remote.Load(kubeconfig, contextName, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &remoteCluster{
		Namespace: cluster.Namespace, Control: cluster.Control,
		Roots: func(namespace string) (roots.Access, error) { return cluster.Roots(namespace) },
	}, nil
}
