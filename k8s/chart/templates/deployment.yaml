{{- $journal := .Values.journal -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "samestream.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    {{- if include "samestream.claims" . }}
    type: Recreate
    {{- else }}
    rollingUpdate: {maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "samestream.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "samestream.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The proxy reloads the rest of its configuration by itself. */}}
        checksum/needs-restart: {{ pick (include "samestream.config" . | fromYaml) "mode" "pin" "journal" "tls" | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      {{- with include "samestream.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- include "samestream.pod" . | nindent 6 }}
      {{- /* The journal's flush takes ten seconds at most. */}}
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.drainSeconds 15 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "samestream.selector" . | nindent 14 }}
      containers:
        - name: samestream
          args: [serve, --config, /etc/samestream/config.yaml]
          ports:
            - {name: http, containerPort: 7263}
            - {name: admin, containerPort: 7264}
          startupProbe: {httpGet: {path: /healthz, port: 7264}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /readyz, port: 7264}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: 7264}, timeoutSeconds: 5, failureThreshold: 6}
          {{- include "samestream.container" . | nindent 10 }}
            {{- if eq $journal.type "sqlite" }}
            - {name: journal, mountPath: /var/lib/samestream}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "samestream.name" . }}}
        {{- if include "samestream.claims" . }}
        - name: journal
          persistentVolumeClaim: {claimName: {{ include "samestream.name" . }}}
        {{- else if eq $journal.type "sqlite" }}
        - name: journal
          emptyDir: {sizeLimit: {{ int $journal.volumeGi }}Gi}
        {{- end }}
        {{- include "samestream.volumes" . | nindent 8 }}
