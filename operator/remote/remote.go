// Package remote owns a client's way to a cluster: the kubeconfig, and the connection through the API server to the
// service. It uses none of Kubernetes' generated clients, which would double the time that the command takes to start.
package remote

import (
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/sluice-dev/sluice/operator/control"
)

// Cluster is one context of a kubeconfig. It lasts as long as the process.
type Cluster struct {
	// Namespace is the context's, or "default".
	Namespace string
	Control   *control.Client
	config    *rest.Config
}

// Load reads a kubeconfig as kubectl does. An empty path or context means kubectl's default.
func Load(path, contextName string) (*Cluster, error) {
	// What the libraries log is not for users, and whatever matters comes back as an error.
	klog.SetLogger(logr.Discard())
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the kubeconfig names no cluster: pass --kubeconfig FILE, or set KUBECONFIG")
	}
	c := &Cluster{config: config}
	if err == nil {
		c.Namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.WarningHandler = rest.NoWarnings{}
	t, err := newTunnel(config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", config.Host, err)
	}
	c.Control = control.New("the operator of "+config.Host, t)
	return c, nil
}
