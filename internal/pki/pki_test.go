package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/trust"
)

func newCA(t *testing.T) *CA {
	made, err := NewCA()
	require.NoError(t, err)
	ca, err := LoadCA(made.PEM())
	require.NoError(t, err)
	return ca
}

// operator serves enrolment in a role, and takes the token for the caller's role.
func operator(t *testing.T, ca *CA, role Role, token string) (EnrollConfig, *trust.Authority) {
	rootPEM, err := trust.NewRoot()
	require.NoError(t, err)
	gateway, err := trust.ParseRoot(rootPEM)
	require.NoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", ca.Local(Identity{Role: role}).PublicTLS())
	require.NoError(t, err)
	server := &http.Server{Handler: Handler(ca, gateway, func(_ context.Context, token string) (Identity, error) {
		if token == "stranger" {
			return Identity{}, errors.New("not one of Sluice's pods")
		}
		if token == "pool" {
			return Identity{Role: Worker, Pool: true}, nil
		}
		return Identity{Role: Role(token), Namespace: "ns", Name: "pod", UID: "u1"}, nil
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })

	dir := t.TempDir()
	config := EnrollConfig{
		URL: "https://" + listener.Addr().String(), CAFile: filepath.Join(dir, "ca"), TokenFile: filepath.Join(dir, "token"),
		Logger: slog.New(slog.DiscardHandler),
	}
	require.NoError(t, errors.Join(os.WriteFile(config.CAFile, ca.RootPEM(), 0o600), os.WriteFile(config.TokenFile, []byte(token+"\n"), 0o600)))
	return config, gateway
}

// handshake returns who the server saw.
func handshake(t *testing.T, server, client *tls.Config) (Identity, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	dialled := make(chan error, 1)
	go func() {
		conn, err := tls.Dial("tcp", listener.Addr().String(), client)
		if err == nil {
			conn.Close()
		}
		dialled <- err
	}()
	raw, err := listener.Accept()
	require.NoError(t, err)
	defer raw.Close()
	conn := tls.Server(raw, server)
	if err := errors.Join(conn.Handshake(), <-dialled); err != nil {
		return Identity{}, err
	}
	return PeerIdentity(conn.ConnectionState())
}

func TestPeersKnowEachOtherAndNobodyElse(t *testing.T) {
	ca := newCA(t)
	config, _ := operator(t, ca, Operator, "worker")
	worker, err := Enroll(t.Context(), config)
	require.NoError(t, err)
	boss := ca.Local(Identity{Role: Operator, Namespace: "ns", Name: "op", UID: "u0"})

	seen, err := handshake(t, worker.ServerTLS(Operator), boss.ClientTLS(Identity{Role: Worker, Name: "pod", UID: "u1"}))
	require.NoError(t, err)
	assert.Equal(t, Identity{Role: Operator, Namespace: "ns", Name: "op", UID: "u0"}, seen)

	_, err = handshake(t, worker.ServerTLS(Operator), boss.ClientTLS(Identity{Role: Worker, UID: "u2"}))
	require.ErrorContains(t, err, "the peer is sluice://worker/ns/pod/u1")
	_, err = handshake(t, worker.ServerTLS(Operator), worker.expecting(Identity{Role: Worker}))
	require.Error(t, err, "a client with no certificate")
	foreign := newCA(t).Local(Identity{Role: Worker})
	_, err = handshake(t, foreign.PublicTLS(), boss.ClientTLS(Identity{Role: Worker}))
	assert.ErrorContains(t, err, "unknown authority")
}

func TestEnrolmentIsRefusedBetweenStrangers(t *testing.T) {
	config, _ := operator(t, newCA(t), Operator, "stranger")
	require.ErrorContains(t, (&enrolment{EnrollConfig: config, Credentials: &Credentials{}}).enroll(t.Context()), "not one of Sluice's pods")
	config, _ = operator(t, newCA(t), Worker, "worker")
	assert.ErrorContains(t, (&enrolment{EnrollConfig: config, Credentials: &Credentials{}}).enroll(t.Context()), "and not sluice://operator", "the token must go to the operator alone")
}

func TestOnlyAWorkerGetsAnIntermediateAndBothAreRenewed(t *testing.T) {
	ca := newCA(t)
	config, _ := operator(t, ca, Operator, "router")
	router, err := Enroll(t.Context(), config)
	require.NoError(t, err)
	assert.Nil(t, router.Gateway)

	ca = newCA(t)
	ca.lifetime = 4 * time.Second
	config, root := operator(t, ca, Operator, "worker")
	worker, err := Enroll(t.Context(), config)
	require.NoError(t, err)
	first := worker.current.Load()
	before, err := worker.Gateway.Leaf("a.test")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return worker.current.Load() != first }, time.Minute, 10*time.Millisecond)

	after, err := worker.Gateway.Leaf("a.test")
	require.NoError(t, err)
	assert.NotEqual(t, before.Certificate[1], after.Certificate[1])
	intermediate, err := x509.ParseCertificate(after.Certificate[1])
	require.NoError(t, err)
	options := x509.VerifyOptions{DNSName: "a.test", Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(root.RootPEM())
	options.Intermediates.AddCert(intermediate)
	_, err = after.Leaf.Verify(options)
	assert.NoError(t, err)
}

func TestAModelGatewayAdmitsOnlyWorkersAndIsNobodysClient(t *testing.T) {
	ca := newCA(t)
	config, _ := operator(t, ca, Operator, string(ModelGateway))
	models, err := Enroll(t.Context(), config)
	require.NoError(t, err)
	assert.Nil(t, models.Gateway, "it could pose as any host to a sandbox")

	for _, role := range []Role{Worker, Router, Operator, ModelGateway} {
		peer := ca.Local(Identity{Role: role})
		_, err := handshake(t, models.ServerTLS(Worker), peer.ClientTLS(Identity{Role: ModelGateway}))
		assert.Equal(t, role == Worker, err == nil, "a client in the role %s: %v", role, err)
		_, err = handshake(t, peer.ServerTLS(ModelGateway), models.ClientTLS(Identity{Role: role}))
		require.ErrorContains(t, err, "incompatible key usage")
		_, err = handshake(t, models.ServerTLS(Worker), ca.Local(Identity{Role: Worker}).ClientTLS(Identity{Role: role}))
		assert.Equal(t, role == ModelGateway, err == nil, "taken for a server in the role %s: %v", role, err)
	}
	_, err = handshake(t, models.ServerTLS(Worker), models.expecting(Identity{Role: ModelGateway}))
	require.Error(t, err, "a client with no certificate")
}

func TestBothEndsOfTheHopOutliveTheirFirstCertificates(t *testing.T) {
	ca := newCA(t)
	ca.lifetime = 4 * time.Second
	enroll := func(role Role) *Credentials {
		config, _ := operator(t, ca, Operator, string(role))
		c, err := Enroll(t.Context(), config)
		require.NoError(t, err)
		return c
	}
	models, worker := enroll(ModelGateway), enroll(Worker)
	server, client := models.ServerTLS(Worker), worker.ClientTLS(Identity{Role: ModelGateway})
	expired := time.Now().Add(ca.lifetime)
	require.Eventually(t, func() bool {
		if time.Now().Before(expired) {
			return false
		}
		_, err := handshake(t, server, client)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
}
