apiVersion: v1
kind: Secret
metadata: {name: mcp}
stringData: {key: replace-with-the-key}
---
apiVersion: sluice.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: mcp-client}
spec:
  containers:
    - name: app
      image: docker-archive:image.tar
      command: [node, /app/agent.mjs]
      readyz: {httpGet: {port: 8080, path: /}, timeoutSeconds: 60}
  idleTimeout: 5m
---
apiVersion: sluice.dev/v1alpha1
kind: Agent
metadata: {name: researcher}
spec:
  templateRef: {name: mcp-client}
  mcpServers:
    - name: docs
      url: https://mcp.example.com/mcp
      headersFrom:
        - {name: Authorization, prefix: "Bearer ", secretKeyRef: {name: mcp, key: key}}
