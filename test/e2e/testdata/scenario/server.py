"""The scenario's workload in Python."""
import http.server
import os
import subprocess


def probe(url):
    return subprocess.run(["/skill/probe.sh", url], stdout=subprocess.PIPE, text=True)


class Handler(http.server.BaseHTTPRequestHandler):
    count = 0

    def do_GET(self):
        path, _, url = self.path.partition("?")
        status, body = 200, loaded.stdout
        if path == "/count":
            Handler.count += 1
            body = str(Handler.count)
        elif path == "/probe":
            result = probe(url)
            status, body = 502 if result.returncode else 200, result.stdout
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())


loaded = probe(os.environ["STARTUP_URL"])
loaded.check_returncode()
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
