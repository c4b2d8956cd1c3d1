package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/internal/unixsock"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// globals are the flags of every command.
type globals struct {
	stateDir  string
	namespace string
	// cluster is nil on one machine.
	cluster *remoteCluster
}

func (g *globals) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&g.stateDir, "state-dir", cmp.Or(os.Getenv("SLUICE_STATE_DIR"), "/var/lib/sluice"),
		"where Sluice keeps its state (also SLUICE_STATE_DIR)")
	flags.StringVarP(&g.namespace, "namespace", "n", v1alpha1.DefaultNamespace, "the namespace of the resources (on a cluster, the context's if it has one)")
	var cluster clusterFlags
	cluster.register(flags)
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) (err error) {
		if g.stateDir == "" || g.namespace == "" {
			return errors.New("--state-dir and --namespace cannot be empty")
		}
		if g.cluster, err = cluster.load(command); err != nil {
			return err
		}
		if g.cluster != nil && !flags.Changed("namespace") {
			g.namespace = g.cluster.Namespace
		}
		g.stateDir, err = filepath.Abs(g.stateDir)
		return err
	}
}

func (g *globals) path(name string) string { return filepath.Join(g.stateDir, name) }

func (g *globals) control() *control.Client {
	if g.cluster != nil {
		return g.cluster.Control
	}
	return control.Dial(g.path(statedir.ControlSocket))
}

// maxMessageBytes leaves room for a policy with many large Secrets, and for the list of every snapshot.
const maxMessageBytes = 64 << 20

func (g *globals) dialWorker() (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return unixsock.Dial(ctx, g.path(statedir.WorkerSocket))
	}
	return grpc.NewClient("passthrough:///localhost", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)))
}

// target is a kind and, unless it means all of that kind, a name.
type target struct {
	kind v1alpha1.Kind
	name string
}

func (t target) String() string { return t.kind.Singular() + "/" + t.name }

func targetOf(obj v1alpha1.Object) target { return target{v1alpha1.KindOf(obj), obj.GetName()} }

func parseKind(word string) (v1alpha1.Kind, error) {
	return v1alpha1.ParseKind(cmp.Or(string(shortKinds[strings.ToLower(word)]), word))
}

// parseTarget reads KIND, KIND/NAME, or KIND and NAME.
func parseTarget(args []string) (target, error) {
	word, name, slash := strings.Cut(strings.Join(args, "/"), "/")
	kind, err := parseKind(word)
	if err == nil && (slash && name == "" || strings.Contains(name, "/")) {
		err = fmt.Errorf("%q is not KIND/NAME", strings.Join(args, " "))
	}
	return target{kind, name}, err
}

// parseObject is parseTarget where a name is needed.
func parseObject(args []string) (target, error) {
	t, err := parseTarget(args)
	if len(args) == 1 && t.name == "" {
		return t, fmt.Errorf("%q is not KIND/NAME, such as actor/a1 or sandboxtemplate/coder", args[0])
	}
	return t, err
}

// parseActorOrObject reads NAME, which is an actor's, or KIND/NAME.
func parseActorOrObject(arg string) (target, error) {
	if arg != "" && !strings.Contains(arg, "/") {
		return target{v1alpha1.KindActor, arg}, nil
	}
	return parseObject([]string{arg})
}

// parseActor reads NAME or actor/NAME.
func parseActor(arg string) (string, error) {
	t, err := parseActorOrObject(arg)
	if err == nil && t.kind != v1alpha1.KindActor {
		err = fmt.Errorf("%s is not an actor: make one with `sluice create NAME --from %s`", t, t)
	}
	return t.name, err
}
