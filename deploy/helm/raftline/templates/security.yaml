{{- $secured := include "raftline.secured" . }}
{{- $keepOpen := "If nobody logs in to this release, set security.enabled=false to keep it open." }}

{{- /*
A node that demands TLS and one without cannot talk, so a rolling update from one to the other would never end.
The way leads through security.allowPlaintext, with which a node talks to both.
*/}}
{{- $allowsPlaintext := .Values.security.allowPlaintext }}
{{- $wasOpen := false }}
{{- range $role := list "controller" "broker" }}
{{- with lookup "apps/v1" "StatefulSet" $.Release.Namespace (printf "%s-%s" (include "raftline.name" $) $role) }}
{{- $containers := toJson .spec.template.spec.containers }}
{{- $allowedPlaintext := contains "RAFTLINE_ALLOW_PLAINTEXT" $containers }}
{{- if not (contains "RAFTLINE_TLS_CERT" $containers) }}
{{- $wasOpen = true }}
{{- if and $secured (not $allowsPlaintext) }}
{{- $way := "To secure it, upgrade with security.enabled=true and security.allowPlaintext=true, move the clients to TLS, and upgrade again with security.allowPlaintext=false." }}
{{- fail (printf "one upgrade cannot turn TLS on. %s %s" $keepOpen $way) }}
{{- end }}
{{- else if not $secured }}
{{- fail "an upgrade cannot turn TLS off: leave security.enabled=false out. To switch, run `helm uninstall`, which keeps the volumes, and install again." }}
{{- else if and $allowsPlaintext (not $allowedPlaintext) }}
{{- /* The roller would ask in plain text, which these controllers refuse, and so replace no pod. */}}
{{- fail "security.allowPlaintext is for securing an open release, and this one demands TLS already: leave it out" }}
{{- else if and $allowedPlaintext (not $allowsPlaintext) }}
{{- $status := default dict .status }}
{{- /* Until Kubernetes has looked at the last change, its count is of an earlier template. */}}
{{- $updated := ternary (int $status.updatedReplicas) 0 (eq (int $status.observedGeneration) (int .metadata.generation)) }}
{{- $pods := max .spec.replicas (int $status.replicas) }}
{{- if lt $updated $pods }}
{{- $log := printf "`kubectl -n %s logs deployment/%s-roller` says what the update waits for." $.Release.Namespace (include "raftline.name" $) }}
{{- fail (printf "security.allowPlaintext must stay on until every pod has TLS, and %s has updated %d of %d. %s" .metadata.name $updated $pods $log) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range $kind := list "tlsSecret" "adminSecret" }}
{{- if and $secured (not (get $.Values.security $kind)) }}
{{- $name := include (printf "raftline.%s" $kind) $ }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace $name }}
{{- if and $.Release.IsUpgrade (not $kept) (not $wasOpen) }}
{{- $own := printf "If it has a Secret of yours, name that in security.%s. A dry run sees Secrets only with --dry-run=server." $kind }}
{{- fail (printf "the Secret %s is not there, and only an install, or the upgrade that secures an open release, makes it. %s %s" $name $keepOpen $own) }}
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
