{{/* sluice.selector takes the name of a component. */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* sluice.metadata takes a list of the chart's context and a component, after which it names the object. */}}
{{- define "sluice.metadata" -}}
name: sluice-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "sluice.selector" (last .) | nindent 2 }}
{{- end }}

{{/* sluice.binding gives a component's ServiceAccount a role. It takes a list of the context, the component and the role's kind. */}}
{{- define "sluice.binding" -}}
{{- $namespace := (first .).Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ last . }}Binding
metadata:
  name: sluice-{{ index . 1 }}
  {{- if eq (last .) "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ last . }}, name: sluice-{{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: sluice-{{ index . 1 }}, namespace: {{ $namespace | quote }}}
{{- end }}

{{/* sluice.literal is a string that neither YAML nor the kubelet's $(VARIABLE) expansion changes. */}}
{{- define "sluice.literal" -}}
{{ . | replace "$" "$$" | toJson }}
{{- end }}

{{- define "sluice.image" -}}
{{- $repository := required "set image.repository to where you pushed the image of `make image`" .Values.image.repository -}}
{{- if .Values.image.digest -}}
image: {{ printf "%s@%s" $repository .Values.image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
{{- end }}

{{/* sluice.placement takes a list of the context and a component's values. */}}
{{- define "sluice.placement" -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ((last .).nodeSelector | default dict) | toJson }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* sluice.spread prefers different nodes for the replicas of a component. */}}
{{- define "sluice.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "sluice.selector" . | nindent 8 }}
{{- end }}

{{- define "sluice.env" -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- end }}

{{- define "sluice.probes" -}}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{- define "sluice.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Enrolment: a pod shows the operator a token that is good for nothing else, and gets a certificate. */}}
{{- define "sluice.enrolmentArgs" -}}
- {{ printf "--operator=https://sluice-operator.%s.svc:7443" .Release.Namespace | quote }}
- --operator-ca=/etc/sluice/ca/ca.pem
- --token-file=/etc/sluice/token/token
{{- end }}

{{- define "sluice.enrolmentMounts" -}}
- {name: operator-ca, mountPath: /etc/sluice/ca, readOnly: true}
- {name: token, mountPath: /etc/sluice/token, readOnly: true}
{{- end }}

{{- define "sluice.enrolmentVolumes" -}}
- name: operator-ca
  configMap: {name: sluice-ca}
- name: token
  projected:
    sources:
      - serviceAccountToken: {audience: sluice, path: token, expirationSeconds: 3600}
{{- end }}
