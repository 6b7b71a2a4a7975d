{{- define "samestream.name" -}}
{{- ternary .Release.Name (printf "%s-samestream" .Release.Name) (contains "samestream" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "samestream.selector" -}}
app.kubernetes.io/name: samestream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* It ends in the labels, so that a template can add its own. */}}
{{- define "samestream.metadata" -}}
name: {{ include "samestream.name" . }}
labels:
  {{- include "samestream.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The headless Service of an entry in `models`. It takes the root and the entry's name. */}}
{{- define "samestream.models" -}}
{{- printf "%s-%s" (include "samestream.name" (first .) | trunc 40 | trimSuffix "-") (last .) -}}
{{- end -}}

{{- define "samestream.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "samestream.name" .) "" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "samestream.several" -}}
{{- if or .Values.autoscaling.enabled (gt (int .Values.replicas) 1) }}true{{ end -}}
{{- end -}}

{{- define "samestream.claims" -}}
{{- if and (eq .Values.journal.type "sqlite") .Values.journal.persistent }}true{{ end -}}
{{- end -}}

{{- define "samestream.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if and (eq .Values.journal.type "sqlite") (include "samestream.several" .) -}}
{{- fail "several replicas cannot share a SQLite journal: set journal.type to postgresql or none" -}}
{{- end -}}
{{- if and (eq (toString $config.mode) "offline") (ne .Values.journal.type "postgresql") (not (include "samestream.claims" .)) -}}
{{- fail "offline mode needs a journal that already has recordings: use PostgreSQL or journal.persistent" -}}
{{- end -}}
{{- range $name, $model := .Values.models -}}
{{- $url := printf "dns+http://%s.%s.svc:%d" (include "samestream.models" (list $ $name)) $.Release.Namespace (int $model.port) -}}
{{- $_ := merge $config (dict "backends" (dict $name (dict "url" $url))) -}}
{{- end -}}
{{- if and .Values.upstream $config.backends -}}
{{- fail "set upstream, or models and config.backends, not both" -}}
{{- else if .Values.upstream -}}
{{- $_ := set $config "backends" (dict "default" (dict "url" .Values.upstream)) -}}
{{- else if and (not $config.backends) (ne (toString $config.mode) "offline") -}}
{{- fail "there is no backend: set upstream, models or config.backends" -}}
{{- end -}}
{{- if ne (empty .Values.auth.secretName) (empty .Values.auth.callers) -}}
{{- fail "auth.secretName and auth.callers go together" -}}
{{- end -}}
{{- range .Values.auth.callers -}}
{{- $_ := merge $config (dict "auth" (dict "keys" (dict . (dict "file" (printf "/etc/samestream-keys/%s" .))))) -}}
{{- end -}}
{{- $auth := $config.auth | default dict -}}
{{- if and (or .Values.ingress.enabled .Values.httpRoute.enabled) (not (hasKey $auth "keys")) (not $auth.open) -}}
{{- fail "anyone could use the model through the ingress or route: set auth.callers, or config.auth.open if that is meant" -}}
{{- end -}}
{{- $_ := merge $config (dict "journal" (dict "max_size" (printf "%dMB" (mul .Values.journal.volumeGi 768)))) -}}
{{- $drain := dict "drain" (printf "%ds" (int .Values.drainSeconds)) "drain_delay" (printf "%ds" (int .Values.drainDelaySeconds)) -}}
{{- toYaml (merge $config (dict "timeouts" $drain)) -}}
{{- end -}}
