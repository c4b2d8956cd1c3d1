// An MCP client behind a small HTTP API: GET / lists the server's tools, and POST /TOOL calls one with a JSON body.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

// The Agent sets this. A clone of the bare template has no server, and so no tools.
const server = process.env.SLUICE_MCP_DOCS_URL;

// Each use has a session of its own. One opened before the snapshot would be shared by every clone.
async function withSession(use) {
  const client = new Client({ name: "sluice-example", version: "1.0.0" });
  // There is no key here: the gateway adds it.
  const transport = new StreamableHTTPClientTransport(new URL(server));
  await client.connect(transport);
  try {
    return await use(client);
  } finally {
    await transport.terminateSession().finally(() => client.close());
  }
}

// This happens once, before the agent is ready, and the clones inherit the answer.
const { tools } = server ? await withSession((client) => client.listTools()) : { tools: [] };

createServer(async (request, response) => {
  try {
    let answer = tools.map((tool) => tool.name);
    if (request.method === "POST") {
      const call = { name: request.url.slice(1), arguments: await json(request) };
      answer = await withSession((client) => client.callTool(call));
    }
    response.writeHead(200, { "Content-Type": "application/json" }).end(JSON.stringify(answer) + "\n");
  } catch (error) {
    response.writeHead(502, { "Content-Type": "text/plain" }).end(error.message + "\n");
  }
}).listen(8080, "0.0.0.0");
