// Package remote owns the command line's way to a cluster. It offers what a daemon does, with the user's own rights:
// the control API runs in this process, on the Kubernetes API, and streams go through the aggregated API.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"google.golang.org/grpc/codes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/control"
)

// Cluster is one context of a kubeconfig. It lasts as long as the process.
type Cluster struct {
	// Namespace is the context's, or "default".
	Namespace string
	Control   *control.Client
	config    *rest.Config
	log       *slog.Logger
}

// Load reads a kubeconfig as kubectl does. An empty path or context means kubectl's default.
func Load(path, contextName string, log *slog.Logger) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the kubeconfig names no cluster: pass --kubeconfig FILE, or set KUBECONFIG")
	}
	c := &Cluster{config: config, log: log}
	if err == nil {
		c.Namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.WarningHandler = rest.NoWarnings{}

	c.Control = control.Over(config.Host, func(context.Context) (net.Conn, error) {
		return nil, failure.New(codes.Unimplemented, "%s does not serve Sluice's service", config.Host)
	})
	return c, nil
}
