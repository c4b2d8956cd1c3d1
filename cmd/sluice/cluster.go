package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sluice-dev/sluice/operator/remote"
	"github.com/sluice-dev/sluice/operator/streams"
)

// localCommands act on the machine or the pod that they run in.
var localCommands = []string{"run", "serve", "doctor", "worker", "node", "operator", "router"}

// clusterFlags send a client command to a cluster in place of the daemon.
type clusterFlags struct {
	kubeconfig, context string
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "work on the cluster of this `FILE`")
	flags.StringVar(&f.context, "context", "", "work on the cluster of the kubeconfig context with this `NAME`")
}

// load returns nil unless a flag asks for a cluster. KUBECONFIG alone does not: it is set in too many shells.
func (f *clusterFlags) load(command *cobra.Command) (*remote.Cluster, error) {
	if !command.Flags().Changed("kubeconfig") && !command.Flags().Changed("context") {
		return nil, nil
	}
	if f.kubeconfig == "" && f.context == "" {
		return nil, errors.New("--kubeconfig and --context cannot be empty: leave them out to work on this machine")
	}
	for c := command; c != nil; c = c.Parent() {
		if slices.Contains(localCommands, c.Name()) {
			return nil, fmt.Errorf("`%s` works on this machine only: remove --kubeconfig and --context", command.CommandPath())
		}
	}
	// What the libraries log is not for users, and whatever matters comes back as an error.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	return remote.Load(f.kubeconfig, f.context, slog.New(slog.DiscardHandler))
}

// parseSandbox is parseActorOrObject that also reads pod/NAME.
func (g *globals) parseSandbox(arg string) (target, error) {
	word, name, _ := strings.Cut(arg, "/")
	switch word = strings.ToLower(word); {
	case name == "" || word != streams.KindPod.Singular() && word != streams.KindPod.Plural():
		return parseActorOrObject(arg)
	case g.cluster == nil:
		return target{}, fmt.Errorf("%s is on a cluster: pass --kubeconfig or --context", arg)
	}
	return target{streams.KindPod, name}, nil
}
