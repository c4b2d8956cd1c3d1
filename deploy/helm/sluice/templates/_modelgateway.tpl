{{/* The PodTemplateSpec from which the operator makes the pod of a ModelGateway. It adds the pod's own account. */}}
{{- define "sluice.modelGatewayTemplate" -}}
metadata:
  annotations:
    {{- include "sluice.workerAnnotations" . | nindent 4 }}
spec:
  enableServiceLinks: false
  {{- include "sluice.placement" (list . .Values.modelGateway) | nindent 2 }}
  containers:
    - name: gateway
      {{- include "sluice.image" . | nindent 6 }}
      command: [/usr/local/bin/sluice-cluster]
      args:
        - model-gateway
        - --metrics=:9090
        {{- include "sluice.enrolmentArgs" . | nindent 8 }}
        {{- include "sluice.egressArgs" . | nindent 8 }}
      env:
        {{- include "sluice.workerEnv" . | nindent 8 }}
      ports:
        - {name: https, containerPort: 8080, protocol: TCP}
        - {name: metrics, containerPort: 9090, protocol: TCP}
      {{- include "sluice.probes" . | nindent 6 }}
      {{- include "sluice.unprivileged" . | nindent 6 }}
      resources: {{ toJson .Values.modelGateway.resources }}
      volumeMounts:
        {{- include "sluice.workerMounts" . | nindent 8 }}
  volumes:
    {{- include "sluice.workerVolumes" . | nindent 4 }}
{{- end }}
