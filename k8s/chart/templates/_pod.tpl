{{/* What the proxy's pod and the pod that checks its configuration have in common. */}}

{{- define "samestream.pod" -}}
enableServiceLinks: false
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
{{- end -}}

{{/* It ends in the mounts, so that a template can add its own. */}}
{{- define "samestream.container" -}}
{{- $journal := .Values.journal -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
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
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: config, mountPath: /etc/samestream, readOnly: true}
  {{- if .Values.auth.secretName }}
  - {name: keys, mountPath: /etc/samestream-keys, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{- define "samestream.volumes" -}}
{{- with .Values.auth.secretName }}
- name: keys
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}
