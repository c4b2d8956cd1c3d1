apiVersion: v1
kind: Secret
metadata: {name: ticket-auth}
stringData:
  token: |
    café
    second line
---
apiVersion: sluice.dev/v1alpha1
kind: EgressPolicy
metadata: {name: tickets}
spec:
  destinations:
    - origin: https://tickets.example.com
      authentication:
        header: Authorization
        prefix: "Bearer "
        secretKeyRef: {name: ticket-auth, key: token}
    - origin: https://*.pkg.example.com
      methods: [GET, HEAD]
      paths: [/simple/]
    - origin: tcp://db.example.com:5432
      expiresAt: 2027-01-31T00:00:00Z
    - origin: "*"
---
apiVersion: sluice.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: coder}
spec:
  containers:
    - name: app
      image: registry.example.com/coder:1
      command: [/app]
      env: [{name: MODE, value: fast}]
      resources: {cpu: 0.5, limits: {memory: 512Mi}, requests: {ephemeral-storage: 1Gi}}
      readyz: {httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 30}
      afterRestore: {exec: {command: [/reseed]}}
  artifacts:
    - {mountPath: /skills/a, git: {url: "https://git.example.com/a.git", commit: 0123456789abcdef0123456789abcdef01234567}, path: sub/dir}
    - {mountPath: /skills/b, oci: {reference: "registry.example.com/b@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}}
    - {mountPath: /skills/c, s3: {endpoint: "https://s3.example.com", bucket: b, key: c.tar.gz, sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef}}
  imagePullSecrets: [{name: registry}]
  egressPolicyRefs: [{name: tickets}]
  port: 8080
  spares: 2
  idleTimeout: 5m
---
apiVersion: sluice.dev/v1alpha1
kind: Agent
metadata: {name: helper}
spec:
  templateRef: {name: coder}
  model: {baseURL: "https://llm.example.com/v1"}
  mcpServers:
    - name: docs
      url: https://mcp.example.com/mcp
      headersFrom: [{name: X-Api-Key, secretKeyRef: {name: mcp, key: key}}]
    - {name: own, url: "https://own.example.com", tokenPassthrough: true}
  artifacts: []
---
apiVersion: sluice.dev/v1alpha1
kind: Actor
metadata: {name: a1}
spec: {sourceRef: {kind: Agent, name: helper}, params: {task: "42"}}
