//go:build cluster

// Package cluster tests Sluice on a real Kubernetes cluster. `make test-cluster` runs it.
package cluster

import (
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/kube"
)

func TestMain(m *testing.M) { kube.Main(m) }
