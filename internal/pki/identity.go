// Package pki owns the certificates with which the operator, the router, the workers and the model gateways know
// each other. They are apart from the gateway's, which sandboxes trust.
package pki

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Role is what a peer may do.
type Role string

// The roles.
const (
	Operator Role = "operator"
	Router   Role = "router"
	Worker   Role = "worker"
	// ModelGateway only serves. Its certificate is not valid for a client.
	ModelGateway Role = "model-gateway"
)

// Identity is a pod in a role.
type Identity struct {
	Role                 Role
	Namespace, Name, UID string
	// DNSNames are for clients that check a host name, such as the router's callers and the workers that call a model gateway.
	DNSNames []string
	// Pool tells a pool's worker from a node's during enrolment. A certificate does not carry it.
	Pool bool
}

const scheme = "sluice"

func (id Identity) uri() *url.URL {
	return &url.URL{Scheme: scheme, Host: string(id.Role), Path: "/" + id.Namespace + "/" + id.Name + "/" + id.UID}
}

func (id Identity) String() string { return id.uri().String() }

// satisfies is true if id has want's role and DNS names, and whichever of its namespace, name and UID are set.
func (id Identity) satisfies(want Identity) bool {
	agrees := func(got, want string) bool { return want == "" || got == want }
	lacks := func(name string) bool { return !slices.Contains(id.DNSNames, name) }
	return id.Role == want.Role && agrees(id.Namespace, want.Namespace) && agrees(id.Name, want.Name) && agrees(id.UID, want.UID) &&
		!slices.ContainsFunc(want.DNSNames, lacks)
}

// PeerIdentity returns who is at the other end of a connection that ServerTLS, OpenTLS or ClientTLS has verified.
func PeerIdentity(state tls.ConnectionState) (Identity, error) {
	if len(state.PeerCertificates) == 0 {
		return Identity{}, errors.New("the peer sent no certificate")
	}
	leaf := state.PeerCertificates[0]
	for _, uri := range leaf.URIs {
		if parts := strings.Split(uri.Path, "/"); uri.Scheme == scheme && len(parts) == 4 {
			return Identity{Role: Role(uri.Host), Namespace: parts[1], Name: parts[2], UID: parts[3], DNSNames: leaf.DNSNames}, nil
		}
	}
	return Identity{}, fmt.Errorf("the certificate of %q names no role", leaf.Subject.CommonName)
}
