apiVersion: v1
kind: Secret
metadata: {name: tickets}
stringData: {token: replace-me}
---
apiVersion: sluice.dev/v1alpha1
kind: EgressPolicy
metadata: {name: tickets}
spec:
  destinations:
    - origin: https://tickets.example.com
      methods: [GET]
      authentication:
        header: Authorization
        prefix: "Bearer "
        secretKeyRef: {name: tickets, key: token}
---
apiVersion: v1
kind: Pod
metadata:
  name: reader
  annotations: {sluice.dev/egress-policies: tickets}
spec:
  runtimeClassName: sluice
  automountServiceAccountToken: false
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: app
      image: buildpack-deps:bookworm-curl
      command: [sh, -c]
      args:
        - |
          curl -sSf https://tickets.example.com/open || exit
          curl -sS -X DELETE https://tickets.example.com/open
          curl -sS https://other.example.com/ || echo "other hosts are closed"
