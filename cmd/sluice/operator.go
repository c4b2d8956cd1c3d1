//go:build !lean

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	shared "github.com/sluice-dev/sluice/cmd/internal/flags"
	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/cluster"
)

// planeFlags are what operator, router and model-gateway share.
type planeFlags struct {
	config process.Config
	egress shared.Egress
	listen string
	// listeners are those that runInPod has opened.
	listeners []netip.AddrPort
}

func (f *planeFlags) register(flags *pflag.FlagSet, listen string) {
	flags.StringVar(&f.listen, "listen", listen, "the `ADDRESS` to serve at")
	shared.Monitoring(flags, &f.config)
}

// runInPod gives run a listener and the pod's own credentials. A signal ends run's context.
func (f *planeFlags) runInPod(run func(context.Context, cluster.Process) error) error {
	d, err := process.New(f.config)
	if err != nil {
		return err
	}
	process := cluster.Process{Namespace: os.Getenv("POD_NAMESPACE"), Logger: d.Log}
	if process.API, err = rest.InClusterConfig(); err != nil || process.Namespace == "" {
		return fmt.Errorf("this command runs in a pod of the Helm chart: %w", cmp.Or(err, errors.New("POD_NAMESPACE is not set")))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { d.SetReady(false) })
	process.Metrics, process.Ready = d.Registry, func() {
		d.SetReady(true)
		d.Log.Info("serving", "version", version(), "listen", f.listen)
	}
	if process.Listener, err = d.ListenTCP("--listen", f.listen); err == nil {
		_, err = d.ServeMonitoring()
	}
	if f.listeners = d.Listeners(); err == nil {
		err = run(ctx, process)
	}
	if err != nil {
		// Nothing is wound down: a leader that has lost its lease must not act for another moment.
		return err
	}
	return d.Stop()
}

func operatorCommand() *cobra.Command {
	f, config := &planeFlags{}, cluster.OperatorConfig{PodName: os.Getenv("POD_NAME")}
	var templateFile, gatewayFile, secretLabel string
	command := &cobra.Command{
		Use:   "operator --worker-template FILE",
		Short: "Run one replica of a cluster's operator",
		Long: `Run one replica of a cluster's operator. The Helm chart starts it.

Every replica issues certificates, and the elected one reconciles. Actors and pods keep running when it stops.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			err := readTemplate("--worker-template", templateFile, &config.WorkerTemplate)
			if err == nil && gatewayFile != "" {
				err = readTemplate("--model-gateway-template", gatewayFile, &config.ModelGatewayTemplate)
			}
			if err != nil {
				return err
			}
			egress, err := f.egress.Config()
			if err != nil {
				return err
			}
			config.UpstreamProxy = egress.UpstreamProxy
			if config.SecretSelector, err = parseSecretLabel(secretLabel); err != nil {
				return err
			}
			return f.runInPod(func(ctx context.Context, process cluster.Process) error {
				config.Process = process
				stopGuard, err := config.GuardStreams(ctx)
				if err != nil {
					return err
				}
				// After an error the process must exit at once.
				if err = cluster.RunOperator(ctx, config); err == nil {
					stopGuard()
				}
				return err
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&templateFile, "worker-template", "", "a `FILE` with the PodTemplateSpec of a pool's workers")
	flags.StringVar(&gatewayFile, "model-gateway-template", "", "a `FILE` with the PodTemplateSpec of a ModelGateway's pod")
	flags.StringVar(&f.egress.UpstreamProxy, "upstream-proxy", "", "the `URL` of the workers' proxy, whose port each job's NetworkPolicy admits")
	flags.StringVar(&secretLabel, "secret-label", "", "use only the Secrets with the label `KEY=VALUE`")
	flags.StringVar(&config.RuntimeClass, "runtime-class", "sluice", "the `NAME` of Sluice's RuntimeClass")
	f.register(flags, ":7443")
	return command
}

func readTemplate(flag, file string, into *corev1.PodTemplateSpec) error {
	text, err := os.ReadFile(file)
	if err == nil {
		err = yaml.UnmarshalStrict(text, into)
	}
	if err != nil {
		return fmt.Errorf("%s needs a file with a PodTemplateSpec: %w", flag, err)
	}
	return nil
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
	f, config := &planeFlags{}, cluster.RouterConfig{PodName: os.Getenv("POD_NAME")}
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
	shared.Enrolment(flags, &config.OperatorURL, &config.OperatorCAFile, &config.TokenFile)
	flags.StringVar(&config.Domain, "domain", operator.DefaultDomain, "actors answer at NAME.NAMESPACE.`DOMAIN`")
	flags.StringVar(&config.CertFile, "tls-cert", "", "a `FILE` with the certificate for actors' names (default: one from the operator)")
	flags.StringVar(&config.KeyFile, "tls-key", "", "a `FILE` with its key")
	flags.StringVar(&config.StreamsAddress, "streams-listen", ":10250", "the `ADDRESS` for the API server's streams (empty: none)")
	f.register(flags, ":8443")
	return command
}
