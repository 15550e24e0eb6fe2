{{- $secured := include "raftline.secured" . }}
{{- $keepOpen := "If nobody logs in to this release, set security.enabled=false to keep it open." }}

{{- /* A node with TLS and one without cannot talk, so a rolling update from one to the other would never end. */}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-controller" (include "raftline.name" .)) }}
{{- $wasSecured := contains "RAFTLINE_TLS_CERT" (toJson .spec.template.spec.containers) }}
{{- $restart := "To switch, run `helm uninstall`, which keeps the volumes, and install again." }}
{{- if and $secured (not $wasSecured) }}
{{- fail (printf "an upgrade cannot turn TLS on. %s %s" $keepOpen $restart) }}
{{- else if and $wasSecured (not $secured) }}
{{- fail (printf "an upgrade cannot turn TLS off: leave security.enabled=false out. %s" $restart) }}
{{- end }}
{{- end }}

{{- range $kind := list "tlsSecret" "adminSecret" }}
{{- if and $secured (not (get $.Values.security $kind)) }}
{{- $name := include (printf "raftline.%s" $kind) $ }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace $name }}
{{- if and $.Release.IsUpgrade (not $kept) }}
{{- $own := printf "If it has a Secret of yours, name that in security.%s. A dry run sees Secrets only with --dry-run=server." $kind }}
{{- fail (printf "the Secret %s is not there, and only an install makes it. %s %s" $name $keepOpen $own) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "raftline.labels" $ | nindent 4 }}
  annotations:
    # The volumes outlast an uninstall, and the password that opens them must too.
    helm.sh/resource-policy: keep
# A tool that renders the chart with no view of the cluster gets new values each time. They must not replace these.
immutable: true
data:
  {{- if $kept }}
  {{- toYaml $kept.data | nindent 2 }}
  {{- else if eq $kind "adminSecret" }}
  password: {{ randAlphaNum 32 | b64enc }}
  {{- else }}
  {{- $authority := genCA (printf "%s authority" (include "raftline.name" $)) 3650 }}
  {{- $node := genSignedCert "node" nil (include "raftline.certificateNames" $ | splitList "\n" | compact) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $node.Cert }}
  tls.key: {{ b64enc $node.Key }}
  {{- end }}
{{- end }}
{{- end }}
