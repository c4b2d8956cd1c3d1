apiVersion: v1
kind: Secret
metadata: {name: coding-agent}
stringData:
  model: replace-with-the-model-key
  git: replace-with-the-git-token
---
apiVersion: sluice.dev/v1alpha1
kind: EgressPolicy
metadata: {name: code}
spec:
  destinations:
    # One repository, which the agent may clone and push to.
    - origin: https://git.example.com
      paths: [/team/app.git/]
      authentication:
        basicUser: robot
        secretKeyRef: {name: coding-agent, key: git}
    # Packages may be installed, and not published.
    - origin: https://npm.example.com
      methods: [GET, HEAD]
---
apiVersion: sluice.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: codex}
spec:
  containers:
    - name: app
      image: docker-archive:image.tar
      command: [sleep, infinity]
      workingDir: /srv
      env:
        - {name: MODEL, value: big-1}
        - {name: NPM_CONFIG_REGISTRY, value: "https://npm.example.com"}
        - {name: NPM_CONFIG_AUDIT, value: "false"}
        - {name: GIT_AUTHOR_NAME, value: Coding agent}
        - {name: GIT_COMMITTER_NAME, value: Coding agent}
        - {name: EMAIL, value: agent@example.com}
  idleTimeout: 15m
---
apiVersion: sluice.dev/v1alpha1
kind: Agent
metadata: {name: coder}
spec:
  templateRef: {name: codex}
  model:
    provider: openai
    baseURL: https://llm.example.com/v1
    authentication:
      header: Authorization
      prefix: "Bearer "
      secretKeyRef: {name: coding-agent, key: model}
  egressPolicyRefs: [{name: code}]
