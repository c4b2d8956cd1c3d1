package bench_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/baseline"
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

// on checkpoints the server with one build of runsc.
func (s server) on(b *testing.B, runsc string) *baseline.Baseline {
	return baseline.New(b, baseline.Config{Runsc: runsc, PauseImage: rig.Image(), Image: s.image, Command: s.command})
}

func newBaseline(b *testing.B, s server) *baseline.Baseline { return s.on(b, rig.PlainRunsc(b)) }
