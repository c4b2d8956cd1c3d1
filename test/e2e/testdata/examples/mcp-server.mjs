// An MCP server with sessions and one tool, on the Unix socket given. Run it from a directory that has the SDK.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const sessions = new Map();

async function newSession() {
  const server = new McpServer({ name: "docs", version: "1.0.0" });
  server.registerTool("search", { inputSchema: { query: z.string() } }, ({ query }) => ({
    content: [{ type: "text", text: `three pages on ${query}` }],
  }));
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  await transport.handleRequest(request, response);
}).listen(process.env.SOCKET);
