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
    verbs: [get, list, watch, update, patch]
  - apiGroups: [sluice.dev]
    resources: [actors, revisions]
    verbs: [create, delete]
  - apiGroups: [sluice.dev]
    resources: [actors/status, agents/status, egresspolicies/status, revisions/status, sandboxtemplates/status, workerpools/status]
    verbs: [update, patch]
  - apiGroups: [sluice.dev]
    resources: [agents/finalizers, sandboxtemplates/finalizers]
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
  - apiGroups: ["", events.k8s.io]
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
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, patch]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
{{ include "sluice.binding" (list . "operator" "Role") }}
