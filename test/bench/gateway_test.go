package bench_test

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/test/fixture/measure"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const (
	originName  = "origin.test"
	originToken = "open-sesame"
)

// gatewayLab has test/fixture/load in an image, and origins that a sandbox reaches with or without the gateway.
type gatewayLab struct {
	*rig.Rig
	b           *testing.B
	rootFS      string
	certificate tls.Certificate
}

func newGatewayLab(b *testing.B) *gatewayLab {
	lab := &gatewayLab{Rig: rig.New(b), b: b, rootFS: b.TempDir()}
	lab.certificate = lab.CA.Issue(b, originName)
	lab.Resolver.Set(originName, "127.0.0.1")
	require.NoError(b, rig.BuildProgram("test/fixture/load", filepath.Join(lab.rootFS, "load")))
	require.NoError(b, os.WriteFile(filepath.Join(lab.rootFS, "ca.pem"), lab.CA.PEM, 0o644))
	return lab
}

var zeroMebibyte = make([]byte, 1<<20)

// answerLoad sends ?mib= of zeros, or a short answer. Under /private it needs the token.
func answerLoad(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/private" && req.Header.Get("Authorization") != "Bearer "+originToken {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = io.Copy(io.Discard, req.Body)
	size, err := strconv.Atoi(req.URL.Query().Get("mib"))
	if err != nil {
		_, _ = io.WriteString(w, "hello")
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(size<<20))
	for range size {
		_, _ = w.Write(zeroMebibyte)
	}
}

// originURL is how a client names a listener.
func originURL(scheme string, listener net.Listener) string {
	return fmt.Sprintf("%s://%s:%d", scheme, originName, listener.Addr().(*net.TCPAddr).Port)
}

// origin serves answerLoad, and returns its URL.
func (lab *gatewayLab) origin(scheme string, listener net.Listener) string {
	if scheme == "https" {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{lab.certificate}})
	}
	server := &http.Server{Handler: http.HandlerFunc(answerLoad), ReadHeaderTimeout: rig.Patience}
	go func() { _ = server.Serve(listener) }()
	lab.b.Cleanup(func() { server.Close() })
	return originURL(scheme, listener)
}

func (lab *gatewayLab) loopback() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(lab.b, err)
	return listener
}

// loadClient is a running test/fixture/load.
type loadClient struct {
	b       *testing.B
	process *rig.Process
	rounds  io.Writer
	results *bufio.Reader
}

func (lab *gatewayLab) launch(command *exec.Cmd) *loadClient {
	rounds, err := command.StdinPipe()
	require.NoError(lab.b, err)
	results, err := command.StdoutPipe()
	require.NoError(lab.b, err)
	client := &loadClient{b: lab.b, process: lab.Launch(command), rounds: rounds, results: bufio.NewReader(results)}
	lab.b.Cleanup(func() {
		rounds.Close()
		assert.Zero(lab.b, client.process.Wait().Code, client.process.Output())
	})
	return client
}

// rate does one round.
func (c *loadClient) rate(round string) (perSecond float64) {
	fmt.Fprintln(c.rounds, round)
	_, err := fmt.Fscanln(c.results, &perSecond)
	require.NoError(c.b, err, c.process.Output())
	return perSecond
}

// behindGateway starts the client under `sluice run`.
func (lab *gatewayLab) behindGateway(destinations ...string) *loadClient {
	policies := lab.File("policies.yaml", rig.Manifest(rig.Secret("keys", "token: "+originToken), rig.Policy("origins", destinations...)))
	return lab.launch(lab.Command("run", "-i", "-f", policies, "dir:"+lab.rootFS, "--", "/load"))
}

func injectedOrigin(url string) string {
	return `{origin: "` + url + `", authentication: {header: Authorization, prefix: "Bearer ", secretKeyRef: {name: keys, key: token}}}`
}

// withNoGateway starts the client under bare runsc, with Sluice's flags and network but no redirects. It reaches the
// listeners that listen opens at the other end of its link.
func (lab *gatewayLab) withNoGateway() (client *loadClient, listen func() net.Listener) {
	b, dir := lab.b, lab.b.TempDir()
	pair, err := netns.NewPair(dir)
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, pair.Close()) })
	require.NoError(b, pair.Outer.Do(func() error {
		var rules nftables.Conn
		rules.FlushRuleset()
		return rules.Flush()
	}))
	id := "bare-" + rand.Text()
	config, err := json.Marshal(specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: lab.rootFS},
		Process: &specs.Process{Args: []string{"/load", "-address", netns.GatewayAddr.String()}, Env: []string{"SSL_CERT_FILE=/ca.pem"}, Cwd: "/"},
		Linux: &specs.Linux{
			CgroupsPath: "/" + id,
			Resources:   &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(2 << 30))}},
			Namespaces:  []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: pair.Inner.Path()}},
		},
	})
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	client = lab.launch(exec.Command(rig.Runsc(), "--root="+filepath.Join(dir, "runsc"), "--overlay2=root:dir="+dir,
		"--allow-live-tcp-migration=false", "--gofer-network-namespace=new", "run", "--bundle="+dir, id))
	return client, func() (listener net.Listener) {
		require.NoError(b, pair.Outer.Do(func() (err error) {
			listener, err = net.Listen("tcp4", netip.AddrPortFrom(netns.GatewayAddr, 0).String())
			return err
		}))
		return listener
	}
}

// haproxy does the gateway's job on a listener: it terminates TLS, sets the header, and verifies the origin.
func (lab *gatewayLab) haproxy(listener, origin net.Listener) (url string) {
	key, err := x509.MarshalPKCS8PrivateKey(lab.certificate.PrivateKey)
	require.NoError(lab.b, err)
	identity := slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lab.certificate.Leaf.Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	path, err := exec.LookPath("haproxy")
	require.NoError(lab.b, err, "run `make bench`, which installs it")
	command := exec.Command(path, "-db", "-f", lab.File("haproxy.cfg", fmt.Sprintf(`global
  maxconn 1024
listen inject
  mode http
  timeout connect 10s
  timeout client 1m
  timeout server 1m
  bind fd@3 ssl crt %s
  http-request set-header Authorization "Bearer %s"
  server origin %s ssl verify required ca-file %s verifyhost %s
`, lab.File("identity.pem", string(identity)), originToken, origin.Addr(), filepath.Join(lab.rootFS, "ca.pem"), originName)))
	socket, err := listener.(*net.TCPListener).File()
	require.NoError(lab.b, err)
	defer socket.Close()
	defer listener.Close()
	command.ExtraFiles = []*os.File{socket}
	lab.Launch(command)
	return originURL("https", listener)
}

func BenchmarkGatewayRelay(b *testing.B) {
	lab := newGatewayLab(b)
	secure, plain := lab.origin("https", lab.loopback()), lab.origin("http", lab.loopback())
	gated := lab.behindGateway(secure, strings.Replace(plain, "http", "tcp", 1))
	bare, listen := lab.withNoGateway()
	for _, c := range []struct{ what, gated, bare string }{
		{"TLS", secure, lab.origin("https", listen())},
		{"tcp://", plain, lab.origin("http", listen())},
	} {
		ours, baseline, ratio := measure.CompareRates(
			func() float64 { return gated.rate("download " + c.gated + "/?mib=16") },
			func() float64 { return bare.rate("download " + c.bare + "/?mib=16") })
		verdict(b, "Relayed "+c.what+" download, against no gateway",
			fmt.Sprintf("%.2f (%.0f and %.0f MB/s)", ratio, ours/1e6, baseline/1e6), "at least 0.9", ratio >= 0.9)
	}
}

func BenchmarkGatewayInjection(b *testing.B) {
	lab := newGatewayLab(b)
	listener := lab.loopback()
	origin := lab.origin("https", listener)
	gated := lab.behindGateway(injectedOrigin(origin))
	bare, listen := lab.withNoGateway()
	proxied := lab.haproxy(listen(), listener)
	ours, baseline, ratio := measure.CompareRates(
		func() float64 { return gated.rate("repeat " + origin + "/private") },
		func() float64 { return bare.rate("repeat " + proxied + "/private") })
	verdict(b, "Requests with a credential, against HAProxy",
		fmt.Sprintf("%.2f (%.0f and %.0f a second)", ratio, ours, baseline), "at least 0.8", ratio >= 0.8)
}

func BenchmarkGatewayMemory(b *testing.B) {
	lab := newGatewayLab(b)
	origin := lab.origin("https", lab.loopback())
	gated := lab.behindGateway(injectedOrigin(origin))
	peakAfter := func(mib int) (peakMiB float64) {
		gated.rate(fmt.Sprintf("download %s/private?mib=%d", origin, mib))
		gated.rate(fmt.Sprintf("upload %s/private %d", origin, mib<<20))
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", gated.process.Process.Pid))
		require.NoError(b, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		_, err = fmt.Sscan(peak, &kib)
		require.NoError(b, err)
		return kib / 1024
	}
	small := peakAfter(16)
	large := peakAfter(512)
	// The allowance is for garbage that has not been collected yet.
	verdict(b, "Peak memory with intercepted bodies of 512 MiB each way, against 16 MiB",
		fmt.Sprintf("%.2f (%.0f and %.0f MiB)", large/small, large, small), "at most 1.1", large/small <= 1.1)
}
