package bench_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// server is a workload that answers /readyz, /restored and / on port 8080.
type server struct {
	name, image string
	command     []string
}

const pythonServer = `
import asyncio, decimal, email.mime.multipart, http.server, json, logging, sqlite3, ssl, urllib.request, xml.etree.ElementTree
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1
    def do_GET(self):
        body = json.dumps({"path": self.path}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *args):
        pass
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
`

func goServer() server { return server{"Go", rig.Image(), []string{"/workload"}} }

func servers(b *testing.B) []server {
	return []server{goServer(), {"Python", rig.ClientsImage(b), []string{"/usr/bin/python3", "-c", pythonServer}}}
}

// template is the server as the SandboxTemplate "coder".
func (s server) template(spares int) string {
	command, _ := json.Marshal(s.command) // Strings always encode.
	text := rig.Template("coder", "", "egressPolicyRefs: [{name: shared}]", fmt.Sprint("spares: ", spares))
	return strings.NewReplacer(rig.Image(), s.image, "[/workload]", string(command)).Replace(text)
}

// baseline is a checkpoint of a pause and an app container, made and restored with runsc alone.
type baseline struct {
	b           *testing.B
	server      server
	root, image string
}

func newBaseline(b *testing.B, s server) *baseline {
	l := &baseline{b: b, server: s, root: b.TempDir(), image: b.TempDir()}
	b.Cleanup(func() { require.NoError(b, netns.Unpin(filepath.Join(l.root, "null-netns"))) })
	p := l.newPod()
	defer p.remove()
	require.NoError(b, p.launch("start"))
	require.NoError(b, p.runsc("checkpoint", "--image-path", l.image, p.ids[0]))
	return l
}

// restore times one restore to its first HTTP 200, in milliseconds.
func (l *baseline) restore() float64 {
	p := l.newPod()
	defer p.remove()
	return millisecondsOf(func() { require.NoError(l.b, p.restore()) })
}

// pod is the two containers, with a network and bundles whose making is not counted.
type pod struct {
	*baseline
	dir     string
	ids     [2]string
	network *netns.Pair
}

func (l *baseline) newPod() *pod {
	p := &pod{baseline: l, dir: l.b.TempDir(), ids: [2]string{rand.Text(), rand.Text()}}
	var err error
	p.network, err = netns.NewPair(p.dir)
	require.NoError(l.b, err)
	for i, c := range []struct {
		name, kind, image string
		args              []string
	}{
		{"pause", "sandbox", rig.Image(), []string{"/bin/sleep", "1000000"}}, {"app", "container", l.server.image, l.server.command},
	} {
		config, err := json.Marshal(specs.Spec{
			Version: specs.Version,
			Root:    &specs.Root{Path: strings.TrimPrefix(c.image, "dir:")},
			Process: &specs.Process{Args: c.args, Cwd: "/"},
			Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: p.network.Inner.Path()},
			}},
			Annotations: map[string]string{
				"io.kubernetes.cri.container-name": c.name, "io.kubernetes.cri.container-type": c.kind, "io.kubernetes.cri.sandbox-id": p.ids[0],
			},
		})
		bundle := filepath.Join(p.dir, p.ids[i])
		require.NoError(l.b, errors.Join(err, os.Mkdir(bundle, 0o700), os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600)))
	}
	return p
}

func (p *pod) runsc(args ...string) error {
	log := filepath.Join(p.dir, "log")
	command := exec.Command(rig.Runsc(), append([]string{"--root", p.root, "--log", log, "--overlay2=root:memory"}, args...)...)
	if err := command.Run(); err != nil {
		text, _ := os.ReadFile(log)
		return fmt.Errorf("runsc %s: %w: %s", args[0], err, text)
	}
	return nil
}

func (p *pod) restore() error { return p.launch("restore", "--detach", "--image-path", p.image) }

// launch creates each container and gives it the verb, then waits for the server.
func (p *pod) launch(verb ...string) error {
	for _, id := range p.ids {
		if err := p.runsc("create", "--bundle", filepath.Join(p.dir, id), id); err != nil {
			return err
		}
		if err := p.runsc(append(verb, id)...); err != nil {
			return err
		}
	}
	probe := readyz.Probe{HTTP: &readyz.HTTPGet{Port: 8080, Path: "/readyz"}, Timeout: time.Minute}
	dial := func(ctx context.Context, port uint16) (net.Conn, error) { return p.network.Dial(ctx, port) }
	return readyz.Wait(p.b.Context(), readyz.Check{Probe: probe, Target: readyz.Target{Dial: dial}})
}

func (p *pod) remove() {
	require.NoError(p.b, errors.Join(p.runsc("delete", "--force", p.ids[0]), p.runsc("delete", "--force", p.ids[1]), p.network.Close()))
}
