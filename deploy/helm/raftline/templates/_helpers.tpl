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

{{/* Not empty if TLS and logins are on. Values that are reused from an older release lack `enabled`. */}}
{{- define "raftline.secured" -}}
{{- if ne (toString .Values.security.enabled) "false" -}}
true
{{- else if or .Values.security.tlsSecret .Values.security.adminSecret -}}
{{- fail "security.enabled=false contradicts security.tlsSecret and security.adminSecret: leave one side out" -}}
{{- end -}}
{{- end -}}

{{- define "raftline.tlsSecret" -}}
{{ .Values.security.tlsSecret | default (printf "%s-node-tls" (include "raftline.name" .)) }}
{{- end -}}

{{- define "raftline.adminSecret" -}}
{{ .Values.security.adminSecret | default (printf "%s-admin-password" (include "raftline.name" .)) }}
{{- end -}}

{{/* The names that the nodes' certificate needs, one on each line. */}}
{{- define "raftline.certificateNames" -}}
{{- $name := include "raftline.name" . -}}
node.raftline.internal
*.{{ $name }}-controller.{{ include "raftline.domain" . }}
*.{{ $name }}-broker.{{ include "raftline.domain" . }}
{{ $name }}-bootstrap.{{ include "raftline.domain" . }}
{{ $name }}-bootstrap.{{ .Release.Namespace }}.svc
{{ $name }}-bootstrap.{{ .Release.Namespace }}
{{ $name }}-bootstrap
localhost
{{- end -}}
