{{/* What the workers of pools and of nodes share. Model gateways share the parts for enrolment and egress. */}}

{{- define "sluice.workerArgs" -}}
- worker
- --listen=:7443
- --metrics=:9090
{{ include "sluice.enrolmentArgs" . }}
{{- include "sluice.egressArgs" . }}
{{- with (.Values.audit).retention }}
- {{ print "--audit-retention=" . | quote }}
{{- end }}
{{- with (.Values.audit).log }}
- {{ include "sluice.literal" (print "--audit-log=" .) }}
{{- end }}
{{- range .Values.egress.insecureRegistries }}
- {{ include "sluice.literal" (print "--insecure-registry=" .) }}
{{- end }}
{{- end }}

{{- define "sluice.egressArgs" -}}
{{- with .Values.egress }}
{{- if .upstreamCA }}
- --upstream-ca=/etc/sluice/upstream/ca.pem
{{- end }}
{{- if .upstreamProxy }}
- --upstream-proxy=$(UPSTREAM_PROXY)
{{- end }}
{{- with .resolver }}
- {{ include "sluice.literal" (print "--resolver=" .) }}
{{- end }}
{{- range .allowCIDRs }}
- {{ include "sluice.literal" (print "--allow-cidr=" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sluice.workerEnv" -}}
{{ include "sluice.env" . }}
{{- if .Values.egress.upstreamProxy }}
- {name: UPSTREAM_PROXY, valueFrom: {secretKeyRef: {name: sluice-upstream, key: proxy}}}
{{- end }}
{{- with .Values.egress.noProxy }}
- {name: NO_PROXY, value: {{ include "sluice.literal" . }}}
{{- end }}
{{- end }}

{{- define "sluice.workerPorts" -}}
ports:
  - {name: grpc, containerPort: 7443}
  - {name: metrics, containerPort: 9090}
{{- end }}

{{- define "sluice.workerMounts" -}}
{{ include "sluice.enrolmentMounts" . }}
{{- if .Values.egress.upstreamCA }}
- {name: upstream, mountPath: /etc/sluice/upstream, readOnly: true}
{{- end }}
{{- end }}

{{- define "sluice.workerVolumes" -}}
{{ include "sluice.enrolmentVolumes" . }}
{{- if .Values.egress.upstreamCA }}
- name: upstream
  secret: {secretName: sluice-upstream, items: [{key: ca.pem, path: ca.pem}]}
{{- end }}
{{- end }}

{{/* A worker reads its settings once, so a change has to replace its pod. */}}
{{- define "sluice.workerAnnotations" -}}
sluice.dev/egress-settings: {{ toJson .Values.egress | sha256sum | quote }}
{{- end }}

{{/* The PodTemplateSpec from which the operator makes the pods of a WorkerPool. */}}
{{- define "sluice.workerTemplate" -}}
metadata:
  labels:
    {{- include "sluice.selector" "worker" | nindent 4 }}
    {{- /* AKS gives its workload identity only to a pod with this label. */}}
    {{- if hasKey (.Values.worker.serviceAccountAnnotations | default dict) "azure.workload.identity/client-id" }}
    azure.workload.identity/use: "true"
    {{- end }}
  annotations:
    {{- include "sluice.workerAnnotations" . | nindent 4 }}
spec:
  serviceAccountName: sluice-worker
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ int .Values.worker.terminationGracePeriodSeconds }}
  {{- include "sluice.placement" (list . dict) | nindent 2 }}
  {{- include "sluice.spread" "worker" | nindent 2 }}
  containers:
    - name: worker
      {{- include "sluice.image" . | nindent 6 }}
      args:
        {{- include "sluice.workerArgs" . | nindent 8 }}
        - --disk-free-percent={{ int .Values.worker.diskFreePercent }}
        {{- with .Values.snapshotStore.url }}
        - {{ include "sluice.literal" (print "--snapshot-store=" .) }}
        {{- end }}
        {{- if .Values.snapshotStore.recoverPlain }}
        - --recover-plain-snapshots
        {{- end }}
      env:
        {{- include "sluice.workerEnv" . | nindent 8 }}
        {{- with .Values.snapshotStore.credentialsSecret }}
        - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID}}}
        - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_SECRET_ACCESS_KEY}}}
        {{- end }}
      {{- include "sluice.workerPorts" . | nindent 6 }}
      {{- include "sluice.probes" . | nindent 6 }}
      securityContext: {privileged: true}
      resources: {{ toJson .Values.worker.resources }}
      volumeMounts:
        {{- include "sluice.workerMounts" . | nindent 8 }}
        - {name: state, mountPath: /var/lib/sluice}
  volumes:
    {{- include "sluice.workerVolumes" . | nindent 4 }}
    - {name: state, emptyDir: {}}
{{- end }}
