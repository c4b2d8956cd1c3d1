//go:build !lean

package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/cmd/internal/flags"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/operator/cluster"
)

func modelGatewayCommand() *cobra.Command {
	f, config := &planeFlags{}, cluster.ModelGatewayConfig{PodName: os.Getenv("POD_NAME")}
	command := &cobra.Command{
		Use:   "model-gateway --name NAME --operator URL",
		Short: "Run the pod of a cluster's ModelGateway",
		Long: `Run the pod of a cluster's ModelGateway. The operator starts it.

It gets its certificate from the operator, and serves workers alone, over mutual TLS.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if config.Name == "" || config.Enroll.URL == "" {
				return errors.New("a model gateway needs --name NAME and --operator URL")
			}
			egress, err := f.egress.Config()
			if err != nil {
				return err
			}
			return f.runInPod(func(ctx context.Context, process cluster.Process) (err error) {
				egress.OwnListeners, config.Process = f.listeners, process
				if config.Upstream, err = gateway.NewUpstream(egress); err != nil {
					return err
				}
				return cluster.RunModelGateway(ctx, config)
			})
		},
	}
	command.Flags().StringVar(&config.Name, "name", "", "the `NAME` of the gateway's Secret, ConfigMap and Lease")
	flags.Enrolment(command.Flags(), &config.Enroll.URL, &config.Enroll.CAFile, &config.Enroll.TokenFile)
	f.egress.Register(command.Flags())
	f.register(command.Flags(), ":8080")
	return command
}
