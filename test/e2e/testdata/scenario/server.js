// The scenario's workload in Node.
const { execFile, execFileSync } = require("node:child_process");
const { createServer } = require("node:http");

const loaded = execFileSync("/skill/probe.sh", [process.env.STARTUP_URL]);
let count = 0;

createServer((request, response) => {
  const [path, url] = request.url.split("?");
  if (path === "/probe") {
    execFile("/skill/probe.sh", [url], (error, output) => response.writeHead(error ? 502 : 200).end(output));
  } else {
    response.end(path === "/count" ? String(++count) : loaded);
  }
}).listen(8080);
