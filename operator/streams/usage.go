package streams

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/sluice-dev/sluice/egress/model"
)

// usageResource is what RBAC must allow a user to list.
const usageResource = "modelusage"

func usagePath(namespace string) string {
	if namespace == "" {
		return path.Join(root, usageResource)
	}
	return path.Join(root, "namespaces", namespace, usageResource)
}

func (s *server) usage(w http.ResponseWriter, req *http.Request) {
	namespace := req.PathValue("namespace")
	var report model.Report
	_, err := s.gate.allow(req, authorizationv1.ResourceAttributes{Verb: "list", Resource: usageResource, Namespace: namespace})
	if err == nil {
		report, err = s.Usage(req.Context(), namespace)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	answer(w, http.StatusOK, report)
}

// Usage returns what a cluster's model gateways have metered in a namespace, or in all for "".
func Usage(ctx context.Context, config *rest.Config, namespace string) (report model.Report, err error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return report, fmt.Errorf("make a client for %s: %w", config.Host, err)
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return report, fmt.Errorf("read the address %s: %w", config.Host, err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath(usagePath(namespace)).String(), nil)
	if err != nil {
		return report, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return report, fmt.Errorf("read model usage: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return report, fmt.Errorf("read model usage: %w", refusal(resp, fmt.Errorf("the API server answered %s", resp.Status)))
	}
	err = json.NewDecoder(resp.Body).Decode(&report)
	return report, err
}
