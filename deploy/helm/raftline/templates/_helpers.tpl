{{/* Short enough for "-controller" and the revision hash that a StatefulSet puts in a label. */}}
{{- define "raftline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-raftline" .Release.Name) (contains "raftline" .Release.Name) -}}
{{- if gt (len $name) 41 -}}
{{- fail (printf "the name %q is longer than 41 characters: choose a shorter release name" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "raftline.selector" -}}
app.kubernetes.io/name: raftline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "raftline.labels" -}}
{{ include "raftline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* What follows a service's name in DNS. */}}
{{- define "raftline.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "raftline.quorum" -}}
{{- $set := printf "%s-controller" (include "raftline.name" .) -}}
{{- range $id := until (int .Values.controller.replicas) -}}
{{ if $id }},{{ end }}{{ $id }}@{{ $set }}-{{ $id }}.{{ $set }}.{{ include "raftline.domain" $ }}:9192
{{- end -}}
{{- end -}}

{{/* Not empty if TLS and logins are on. Half of the settings must not pass for a secured cluster. */}}
{{- define "raftline.secured" -}}
{{- if ne (empty .Values.security.tlsSecret) (empty .Values.security.adminSecret) -}}
{{- fail "security.tlsSecret and security.adminSecret go together: set both" -}}
{{- end -}}
{{- if .Values.security.tlsSecret }}true{{ end -}}
{{- end -}}
