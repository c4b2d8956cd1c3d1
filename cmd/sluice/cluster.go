package main

import (
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/roots"
)

// remoteCluster is what the client commands use of a cluster, in terms that the lean build has too.
type remoteCluster struct {
	Namespace string
	Control   *control.Client
	Roots     func(systemNamespace string) (roots.Access, error)
}
