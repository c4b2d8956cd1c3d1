apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sluice.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-operator
rules:
  - apiGroups: [sluice.dev]
    resources: [actors, agents, egresspolicies, revisions, sandboxtemplates, workerpools]
    verbs: [list, watch]
  # For its finalizer.
  - apiGroups: [sluice.dev]
    resources: [actors, agents, revisions, sandboxtemplates]
    verbs: [patch]
  - apiGroups: [sluice.dev]
    resources: [revisions]
    verbs: [create, delete]
  - apiGroups: [sluice.dev]
    resources: [actors/status, agents/status, egresspolicies/status, revisions/status, sandboxtemplates/status, workerpools/status]
    verbs: [update]
  # RBAC cannot select by label, so secretLabel narrows what the operator asks for and not this rule.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
{{ include "sluice.binding" (list . "operator" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sluice.metadata" (list . "operator") | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # RBAC cannot limit create to a name.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sluice-control-root, sluice-gateway-root]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [sluice-ca]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [sluice-operator]
    verbs: [get, update]
---
{{ include "sluice.binding" (list . "operator" "Role") }}
