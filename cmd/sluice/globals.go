package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/remote"
	"github.com/sluice-dev/sluice/operator/roots"
)

// globals are the flags of every command, and the installation that they choose.
type globals struct {
	stateDir, namespace string
	kubeconfig, context string

	client *control.Client
	// roots takes the namespace in which a cluster has Sluice.
	roots func(systemNamespace string) (roots.Access, error)
	// onCluster is for doctor and prune, which otherwise also act on this machine's own files.
	onCluster bool
}

func (g *globals) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&g.stateDir, "state-dir", cmp.Or(os.Getenv("SLUICE_STATE_DIR"), "/var/lib/sluice"),
		"where Sluice keeps its state (also SLUICE_STATE_DIR)")
	flags.StringVarP(&g.namespace, "namespace", "n", v1alpha1.DefaultNamespace, "the namespace of the resources (on a cluster, the context's if it has one)")
	flags.StringVar(&g.kubeconfig, "kubeconfig", "", "work on the cluster of this `FILE`")
	flags.StringVar(&g.context, "context", "", "work on the cluster of the kubeconfig context with this `NAME`")
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error { return g.connect(command) }
}

// connect chooses the daemon or a cluster, and sends nothing yet. KUBECONFIG alone does not ask for a cluster: it is
// set in too many shells.
func (g *globals) connect(command *cobra.Command) (err error) {
	if g.stateDir == "" || g.namespace == "" {
		return errors.New("--state-dir and --namespace cannot be empty")
	}
	if g.stateDir, err = filepath.Abs(g.stateDir); err != nil {
		return err
	}
	switch g.onCluster = command.Flags().Changed("kubeconfig") || command.Flags().Changed("context"); {
	case !g.onCluster:
		g.client = control.Dial(g.path(statedir.ControlSocket))
		g.roots = func(string) (roots.Access, error) { return roots.Machine(g.path(statedir.Authority)), nil }
		return nil
	case g.kubeconfig == "" && g.context == "":
		return errors.New("--kubeconfig and --context cannot be empty: leave them out to work on this machine")
	case isLocal(command):
		return fmt.Errorf("`%s` works on this machine only: remove --kubeconfig and --context", command.CommandPath())
	}
	cluster, err := remote.Load(g.kubeconfig, g.context)
	if err != nil {
		return err
	}
	g.client = cluster.Control
	g.roots = func(systemNamespace string) (roots.Access, error) { return cluster.Roots(systemNamespace) }
	if !command.Flags().Changed("namespace") {
		g.namespace = cluster.Namespace
	}
	return nil
}

func (g *globals) path(name string) string { return filepath.Join(g.stateDir, name) }

// isLocal reports whether a command is no client, and acts on the machine or the pod that it runs in.
func isLocal(command *cobra.Command) bool {
	return command != nil && (slices.Contains([]string{"run", "serve", "worker", "node"}, command.Name()) || isLocal(command.Parent()))
}
