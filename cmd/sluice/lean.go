//go:build lean

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

// fullBuild is this program without the lean tag. The Kubernetes client libraries double the time that a program takes
// to start, which `sluice run` and every client command would pay, so the lean build leaves clusters to it.
const fullBuild = "sluice-cluster"

// handOver returns only if it fails.
func handOver() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := filepath.Join(filepath.Dir(self), fullBuild)
	return fmt.Errorf("clusters need %s, which `make build` puts beside sluice: %w", path, syscall.Exec(path, os.Args, os.Environ()))
}

func openCluster(_, _ string) (*remoteCluster, error) { return nil, handOver() }

func handedOver(name string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "Run one replica of a cluster's " + name, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error { return handOver() },
	}
}

func operatorCommand() *cobra.Command { return handedOver("operator") }

func routerCommand() *cobra.Command { return handedOver("router") }

func modelGatewayCommand() *cobra.Command { return handedOver("model-gateway") }
