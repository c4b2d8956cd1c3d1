{{- if .Values.router.streams }}
# The API server passes exec, logs and egress on to the router, which fills in caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.streams.sluice.dev
spec:
  group: streams.sluice.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: {{ .Release.Namespace | quote }}, name: sluice-router, port: 7443}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-streams
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.streams.sluice.dev]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-streams
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-streams}
subjects:
  - {kind: ServiceAccount, name: sluice-router, namespace: {{ .Release.Namespace | quote }}}
---
# The router learns there how to recognise the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-streams
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: sluice-router, namespace: {{ .Release.Namespace | quote }}}
