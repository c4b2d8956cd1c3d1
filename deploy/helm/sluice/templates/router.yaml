apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluice.metadata" (list . "router") | nindent 2 }}
spec:
  replicas: {{ int .Values.router.replicas }}
  selector:
    matchLabels:
      {{- include "sluice.selector" "router" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.selector" "router" | nindent 8 }}
    spec:
      serviceAccountName: sluice-router
      {{- include "sluice.placement" (list . .Values.router) | nindent 6 }}
      {{- include "sluice.spread" "router" | nindent 6 }}
      containers:
        - name: router
          {{- include "sluice.image" . | nindent 10 }}
          command: [/usr/local/bin/sluice-cluster]
          args:
            - router
            - --metrics=:9090
            {{- include "sluice.enrolmentArgs" . | nindent 12 }}
            - {{ include "sluice.literal" (print "--domain=" .Values.router.domain) }}
            {{- range .Values.router.trustedProxies }}
            - {{ include "sluice.literal" (print "--trusted-proxy=" .) }}
            {{- end }}
            {{- if .Values.router.tlsSecret }}
            - --tls-cert=/etc/sluice/tls/tls.crt
            - --tls-key=/etc/sluice/tls/tls.key
            {{- end }}
          env:
            {{- include "sluice.env" . | nindent 12 }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          {{- include "sluice.probes" . | nindent 10 }}
          {{- include "sluice.unprivileged" . | nindent 10 }}
          resources: {{ toJson .Values.router.resources }}
          volumeMounts:
            {{- include "sluice.enrolmentMounts" . | nindent 12 }}
            {{- if .Values.router.tlsSecret }}
            - {name: tls, mountPath: /etc/sluice/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- include "sluice.enrolmentVolumes" . | nindent 8 }}
        {{- with .Values.router.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.metadata" (list . "router") | nindent 2 }}
  annotations: {{ toJson .Values.router.service.annotations }}
spec:
  type: {{ quote .Values.router.service.type }}
  selector:
    {{- include "sluice.selector" "router" | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.router.service.port }}, targetPort: https}
