package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// remoteCluster is what the client commands use of a cluster, in terms that the lean build has too.
type remoteCluster struct {
	Namespace string
	Control   *control.Client
	// Roots takes Sluice's own namespace.
	Roots func(namespace string) (rootsAccess, error)
}

const kindPod v1alpha1.Kind = "Pod"

// localCommands act on the machine or the pod that they run in.
var localCommands = []string{"run", "serve", "worker", "node", "operator", "router", "model-gateway"}

// clusterFlags send a client command to a cluster in place of the daemon.
type clusterFlags struct {
	kubeconfig, context string
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "work on the cluster of this `FILE`")
	flags.StringVar(&f.context, "context", "", "work on the cluster of the kubeconfig context with this `NAME`")
}

// load returns nil unless a flag asks for a cluster. KUBECONFIG alone does not: it is set in too many shells.
func (f *clusterFlags) load(command *cobra.Command) (*remoteCluster, error) {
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
	return openCluster(f.kubeconfig, f.context)
}

// parseSandbox is parseActorOrObject that also reads pod/NAME.
func (g *globals) parseSandbox(arg string) (target, error) {
	word, name, _ := strings.Cut(arg, "/")
	switch word = strings.ToLower(word); {
	case name == "" || word != kindPod.Singular() && word != kindPod.Plural():
		return parseActorOrObject(arg)
	case g.cluster == nil:
		return target{}, fmt.Errorf("%s is on a cluster: pass --kubeconfig or --context", arg)
	}
	return target{kindPod, name}, nil
}
