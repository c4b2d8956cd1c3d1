# Workers have no rights in the Kubernetes API. The account only proves to the operator which pod is calling.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sluice.metadata" (list . "worker") | nindent 2 }}
  annotations: {{ toJson .Values.worker.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list . "worker") | nindent 2 }}
data:
  template.yaml: |
    {{- include "sluice.workerTemplate" . | nindent 4 }}
  model-gateway.yaml: |
    {{- include "sluice.modelGatewayTemplate" . | nindent 4 }}
{{- if or .Values.egress.upstreamCA .Values.egress.upstreamProxy }}
---
# A Secret, since a proxy's URL may hold a password.
apiVersion: v1
kind: Secret
metadata:
  {{- include "sluice.metadata" (list . "upstream") | nindent 2 }}
data:
  ca.pem: {{ b64enc .Values.egress.upstreamCA | quote }}
  proxy: {{ b64enc .Values.egress.upstreamProxy | quote }}
{{- end }}
