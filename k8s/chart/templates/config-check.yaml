{{- /* A hook, so that a configuration which the proxy would refuse stops the upgrade before anything has changed. */}}
{{- if .Values.configCheck.enabled }}
{{- $name := printf "%s-check" (include "samestream.name" . | trunc 57 | trimSuffix "-") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  config.yaml: |
    {{- include "samestream.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded  # a failed one stays, for its log
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- /* An account that the chart creates does not exist yet when this hook first runs. */}}
      {{- with and (not .Values.serviceAccount.create) .Values.serviceAccount.name }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- include "samestream.pod" . | nindent 6 }}
      containers:
        - name: samestream
          args: [check, --config, /etc/samestream/config.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "samestream.container" . | nindent 10 }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- include "samestream.volumes" . | nindent 8 }}
{{- end }}
