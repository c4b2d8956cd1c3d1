package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/runtime/worker"
	"github.com/sluice-dev/sluice/runtime/workerserver"
)

type workerFlags struct {
	daemonFlags
	listen       string
	enroll       pki.EnrollConfig
	maxActors    int
	drainTimeout time.Duration
	logUploads   time.Duration
	pods         bool
}

func workerCommand(g *globals) *cobra.Command {
	f := &workerFlags{}
	command := &cobra.Command{
		Use:   "worker --operator URL",
		Short: "Run one worker of a cluster",
		Long: `Run one worker of a cluster. The Helm chart and the operator start it.

It gets its certificate from the operator, and serves the worker API over mutual TLS. On SIGTERM it waits for the
operator to suspend its actors.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if f.enroll.URL == "" || f.maxActors < 0 {
				return errors.New("a worker needs --operator URL, and a --max-actors that is not negative")
			}
			if f.logUploads <= 0 {
				return errors.New("--log-upload-interval is a duration above zero, such as 1m")
			}
			return runDaemon(g, &f.daemonFlags, func(ctx context.Context, d *daemon) error { return d.startClusterWorker(ctx, f) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.listen, "listen", ":7443", "the `ADDRESS` of the worker API")
	registerEnrolment(flags, &f.enroll.URL, &f.enroll.CAFile, &f.enroll.TokenFile)
	flags.IntVar(&f.maxActors, "max-actors", 0, "how many sandboxes it takes (default: no limit)")
	durationVar(flags, &f.drainTimeout, "drain-timeout", 10*time.Minute, "how long to wait, on SIGTERM, for its actors to be suspended")
	durationVar(flags, &f.logUploads, "log-upload-interval", time.Minute, "with --snapshot-store, how often to copy the logs that have changed there")
	flags.BoolVar(&f.pods, "pods", false, "serve this node's pods under the RuntimeClass")
	f.register(flags)
	return command
}

func (d *daemon) startClusterWorker(ctx context.Context, f *workerFlags) error {
	plan, err := d.checkHost()
	if err != nil {
		return err
	}
	extras := d.extras()
	listener, err := d.listenTCP("--listen", f.listen, &extras)
	if err != nil {
		return err
	}
	if _, err := d.serveMonitoring(&extras); err != nil {
		return err
	}

	// Renewal goes on during a drain, so only the wait for the first certificate ends with ctx.
	life, end := context.WithCancel(context.Background())
	d.stops.Push(func() error { end(); return nil })
	enrolled := context.AfterFunc(ctx, end)
	f.enroll.Logger = d.log
	identity, err := pki.Enroll(life, f.enroll)
	enrolled()
	if err != nil {
		return err
	}
	if extras.authority = identity.Gateway; extras.authority == nil {
		return errors.New("the operator does not take this pod for a worker: check its ServiceAccount")
	}
	plan.gateway.HopTLS = identity.ModelGatewayTLS

	options := workerserver.MutualTLS(identity)
	if f.pods {
		return d.startNodeWorker(plan, extras, listener, options...)
	}
	w, err := d.newWorker(plan, extras, worker.Config{
		MaxActors: f.maxActors, RegistryOnly: true, LogUploadInterval: f.logUploads, Installation: string(identity.Gateway.FirstID()),
	})
	if err != nil {
		return err
	}
	d.serveWorker(w, w.Close, listener, options...)
	d.stops.Push(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), f.drainTimeout)
		defer cancel()
		return w.Drain(ctx)
	})
	d.log.Info("serving", slog.String("version", version()), slog.String("listen", listener.Addr().String()))
	return nil
}

// registerEnrolment adds the flags by which a pod gets its certificate.
func registerEnrolment(flags *pflag.FlagSet, url, caFile, tokenFile *string) {
	flags.StringVar(url, "operator", "", "the operator's https `URL`")
	flags.StringVar(caFile, "operator-ca", "/etc/sluice/ca/ca.pem", "a `FILE` with the control plane's root")
	flags.StringVar(tokenFile, "token-file", "/var/run/sluice/token", "a `FILE` with the pod's ServiceAccount token")
}
