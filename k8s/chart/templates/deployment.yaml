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
        {{- include "samestream.selector" . | nindent 8 }}
      annotations:
        {{- /* The proxy reloads the rest of its configuration by itself. */}}
        checksum/needs-restart: {{ pick (include "samestream.config" . | fromYaml) "mode" "pin" "journal" | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- /* The journal's flush takes ten seconds at most. */}}
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.drainSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "samestream.selector" . | nindent 14 }}
      containers:
        - name: samestream
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: [serve, --config, /etc/samestream/config.yaml]
          env:
            - {name: SAMESTREAM_HOST, value: 0.0.0.0}
            - {name: SAMESTREAM_PORT, value: "7263"}
            - {name: SAMESTREAM_ADMIN_LISTEN, value: "0.0.0.0:7264"}
            - name: SAMESTREAM_JOURNAL
              {{- if eq $journal.type "postgresql" }}
              valueFrom:
                secretKeyRef:
                  name: {{ required "a PostgreSQL journal needs journal.postgresql.secretName" $journal.postgresql.secretName | quote }}
                  key: {{ quote $journal.postgresql.key }}
              {{- else }}
              value: {{ eq $journal.type "sqlite" | ternary "/var/lib/samestream/journal.db" "off" | quote }}
              {{- end }}
            {{- range $name, $secret := .Values.secretEnv }}
            - name: {{ quote $name }}
              valueFrom: {secretKeyRef: {{ toJson $secret }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 7263}
            - {name: admin, containerPort: 7264}
          startupProbe: {httpGet: {path: /healthz, port: 7264}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /readyz, port: 7264}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: 7264}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/samestream, readOnly: true}
            {{- if eq $journal.type "sqlite" }}
            - {name: journal, mountPath: /var/lib/samestream}
            {{- end }}
            {{- if .Values.auth.secretName }}
            - {name: keys, mountPath: /etc/samestream-keys, readOnly: true}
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
        {{- with .Values.auth.secretName }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
