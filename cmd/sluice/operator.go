//go:build !lean

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/cluster"
)

// planeFlags are what operator and router share.
type planeFlags struct {
	daemonFlags
	listen string
}

func (f *planeFlags) register(flags *pflag.FlagSet, listen string) {
	flags.StringVar(&f.listen, "listen", listen, "the `ADDRESS` for HTTPS")
	f.registerMonitoring(flags)
}

// runInPod gives run a listener and the pod's own credentials. A signal ends run's context.
func (f *planeFlags) runInPod(run func(context.Context, cluster.Process) error) error {
	log, err := newLogger(f.logFormat, f.logLevel)
	if err != nil {
		return err
	}
	process := cluster.Process{Namespace: os.Getenv("POD_NAMESPACE"), Logger: log}
	if process.API, err = rest.InClusterConfig(); err != nil || process.Namespace == "" {
		return fmt.Errorf("this command runs in a pod of the Helm chart: %w", cmp.Or(err, errors.New("POD_NAMESPACE is not set")))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	d := &daemon{flags: &f.daemonFlags, log: log, registry: prometheus.NewRegistry(), failed: make(chan error, 1)}
	context.AfterFunc(ctx, func() { d.ready.Store(false) })
	process.Metrics, process.Ready = d.registry, func() {
		d.ready.Store(true)
		log.Info("serving", "version", version(), "listen", f.listen)
	}
	if process.Listener, err = d.listenTCP("--listen", f.listen, &hostExtras{}); err == nil {
		_, err = d.serveMonitoring(&hostExtras{})
	}
	if err == nil {
		err = run(ctx, process)
	}
	if err != nil {
		// Nothing is wound down: a leader that has lost its lease must not act for another moment.
		return err
	}
	return d.stops.Run()
}

func operatorCommand() *cobra.Command {
	f, config := &planeFlags{}, cluster.OperatorConfig{PodName: os.Getenv("POD_NAME")}
	var templateFile, secretLabel string
	command := &cobra.Command{
		Use:   "operator --worker-template FILE",
		Short: "Run one replica of a cluster's operator",
		Long: `Run one replica of a cluster's operator. The Helm chart starts it.

Every replica issues certificates, and the elected one reconciles. Actors and pods keep running when it stops.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			text, err := os.ReadFile(templateFile)
			if err == nil {
				err = yaml.UnmarshalStrict(text, &config.WorkerTemplate)
			}
			if err != nil {
				return fmt.Errorf("--worker-template needs a file with a PodTemplateSpec: %w", err)
			}
			if config.SecretSelector, err = parseSecretLabel(secretLabel); err != nil {
				return err
			}
			return f.runInPod(func(ctx context.Context, process cluster.Process) error {
				config.Process = process
				return cluster.RunOperator(ctx, config)
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&templateFile, "worker-template", "", "a `FILE` with the PodTemplateSpec of a pool's workers")
	flags.StringVar(&secretLabel, "secret-label", "", "use only the Secrets with the label `KEY=VALUE`")
	flags.StringVar(&config.RuntimeClass, "runtime-class", "sluice", "the `NAME` of Sluice's RuntimeClass")
	f.register(flags, ":7443")
	return command
}

func parseSecretLabel(label string) (labels.Selector, error) {
	if label == "" {
		return nil, nil
	}
	key, value, ok := strings.Cut(label, "=")
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{key: value})
	if !ok || err != nil {
		return nil, fmt.Errorf("--secret-label %q is not a label: write KEY=VALUE", label)
	}
	return selector, nil
}

func routerCommand() *cobra.Command {
	f, config := &planeFlags{}, cluster.RouterConfig{}
	command := &cobra.Command{
		Use:   "router --operator URL",
		Short: "Run one replica of a cluster's router",
		Long: `Run one replica of a cluster's router. The Helm chart starts it.

It sends HTTPS requests to actors on any worker, and wakes them, for callers whom RBAC allows on actors/proxy.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if config.OperatorURL == "" || (config.CertFile == "") != (config.KeyFile == "") {
				return errors.New("a router needs --operator URL, and both or neither of --tls-cert and --tls-key")
			}
			return f.runInPod(func(ctx context.Context, process cluster.Process) error {
				config.Process = process
				return cluster.RunRouter(ctx, config)
			})
		},
	}
	flags := command.Flags()
	registerEnrolment(flags, &config.OperatorURL, &config.OperatorCAFile, &config.TokenFile)
	flags.StringVar(&config.Domain, "domain", operator.DefaultDomain, "actors answer at NAME.NAMESPACE.`DOMAIN`")
	flags.StringVar(&config.CertFile, "tls-cert", "", "a `FILE` with the certificate for actors' names (default: one from the operator)")
	flags.StringVar(&config.KeyFile, "tls-key", "", "a `FILE` with its key")
	f.register(flags, ":8443")
	return command
}
