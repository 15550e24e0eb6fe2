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
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* It differs from the nodes', so that neither their disruption budget nor the PodMonitor takes the roller for one. */}}
{{- define "raftline.rollerSelector" -}}
app.kubernetes.io/name: raftline-roller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Values that are reused from an older release lack these sections, so their defaults stand here too. */}}
{{- define "raftline.zones" -}}
{{- $defaults := dict "enabled" true "label" "topology.kubernetes.io/zone" "spread" "preferred" -}}
{{- range $key, $value := .Values.zones }}{{ $_ := set $defaults $key $value }}{{ end -}}
{{ toYaml $defaults }}
{{- end -}}

{{/* Empty if nothing is reachable from outside. */}}
{{- define "raftline.external" -}}
{{- $external := merge (deepCopy (default dict .Values.external)) (dict "port" 9094 "firstNodePort" 31090) -}}
{{- if $external.type -}}
{{- $_ := required "external.type needs external.domain, under which each broker gets its name" $external.domain -}}
{{- if not (include "raftline.secured" .) -}}
{{- fail "external.type needs security: with security.enabled=false, anyone outside could read, write and delete" -}}
{{- end -}}
{{- if .Values.security.allowPlaintext -}}
{{- fail "external.type must wait until security.allowPlaintext is off: anyone outside could read, write and delete with no login" -}}
{{- end -}}
{{- if and $external.sourceRanges (eq $external.type "NodePort") -}}
{{- fail "external.sourceRanges needs external.type=LoadBalancer: a node port hides the client's address, so use a firewall" -}}
{{- end -}}
{{- range list "listener" "listener-cert" "listener-key" "advertise-listener" "config" -}}
{{- if hasKey (default dict $.Values.broker.settings) . -}}
{{- fail (printf "broker.settings.%s would replace the listener that external.type needs: leave one of them out" .) -}}
{{- end -}}
{{- end -}}
{{- $made := printf "%s-external-%s" (include "raftline.name" .) (sha256sum $external.domain | trunc 8) -}}
{{ toYaml (set $external "secret" (default $made $external.tlsSecret)) }}
{{- end -}}
{{- end -}}

{{- define "raftline.serviceAccount" -}}
{{ (default dict .Values.serviceAccount).name | default (include "raftline.name" .) }}
{{- end -}}

{{/* What every pod of the chart has in its spec, and what every container has. */}}
{{- define "raftline.pod" -}}
# A service called raftline would otherwise set RAFTLINE_PORT and the like.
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
{{- end -}}

{{- define "raftline.container" -}}
{{- $image := .Values.image -}}
{{- $version := ternary (printf ":%s" (default .Chart.AppVersion $image.tag)) (printf "@%v" $image.digest) (empty $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "raftline.tlsEnv" -}}
- {name: RAFTLINE_TLS_CERT, value: /etc/raftline/tls/tls.crt}
- {name: RAFTLINE_TLS_KEY, value: /etc/raftline/tls/tls.key}
- {name: RAFTLINE_TLS_CA, value: /etc/raftline/tls/ca.crt}
{{- end -}}

{{/* Empty if the nodes take no tokens. */}}
{{- define "raftline.oidcEnv" -}}
{{- $oidc := default dict .Values.security.oidc -}}
{{- if or $oidc.issuer $oidc.audience $oidc.consoleId -}}
- {name: RAFTLINE_OIDC_ISSUER, value: {{ required "tokens need security.oidc.issuer" $oidc.issuer | quote }}}
- {name: RAFTLINE_OIDC_AUDIENCE, value: {{ required "tokens need security.oidc.audience" $oidc.audience | quote }}}
{{- with $oidc.consoleId }}
- {name: RAFTLINE_OIDC_CONSOLE_ID, value: {{ quote . }}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The optional files about users' certificates, by the name of their volume. */}}
{{- define "raftline.trustFiles" -}}
{{- with .Values.security.userCaSecret }}
user-ca: {secret: {{ quote . }}, key: ca.crt, variable: RAFTLINE_TLS_USER_CA}
{{- end }}
{{- with .Values.security.crlSecret }}
crl: {secret: {{ quote . }}, key: crl.pem, variable: RAFTLINE_TLS_CRL}
{{- end }}
{{- end -}}

{{/* The files belong to root and to fsGroup. Naming their keys makes a missing one an event of the pod. */}}
{{- define "raftline.tlsVolume" -}}
- name: tls
  secret:
    secretName: {{ include "raftline.tlsSecret" . | quote }}
    defaultMode: 0440
    items:
      {{- range list "tls.crt" "tls.key" "ca.crt" }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end -}}

{{/* Takes a list of the root and a role. */}}
{{- define "raftline.placement" -}}
{{- $root := index . 0 -}}
{{- $values := index $root.Values (index . 1) -}}
{{- $zones := include "raftline.zones" $root | fromYaml -}}
{{- $peers := dict "matchLabels" (set (include "raftline.selector" $root | fromYaml) "app.kubernetes.io/component" (index . 1)) -}}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $peers -}}
{{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) -}}
{{- if eq $root.Values.antiAffinity "required" -}}
{{- $apart = dict "requiredDuringSchedulingIgnoredDuringExecution" (list $term) -}}
{{- end -}}
{{- $affinity := dict "podAntiAffinity" $apart -}}
{{- range $key, $value := $values.affinity }}{{ $_ := set $affinity $key $value }}{{ end -}}
{{- $otherwise := ternary "DoNotSchedule" "ScheduleAnyway" (eq $zones.spread "required") -}}
{{- $spread := list (dict "maxSkew" 1 "topologyKey" $zones.label "whenUnsatisfiable" $otherwise "labelSelector" $peers) -}}
{{- $placement := dict "affinity" $affinity "topologySpreadConstraints" (default $spread $values.topologySpreadConstraints) -}}
{{ toYaml (merge $placement (pick $values "nodeSelector" "tolerations" "priorityClassName")) }}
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
{{- else -}}
{{- $given := merge (dict "oidc" (include "raftline.oidcEnv" .)) (omit .Values.security "oidc") -}}
{{- range list "allowPlaintext" "userCaSecret" "crlSecret" "oidc" -}}
{{- if get $given . -}}
{{- fail (printf "security.enabled=false contradicts security.%s: set security.enabled=true, or leave that out" .) -}}
{{- end -}}
{{- end -}}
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

{{/* Kubernetes takes only texts as annotations, and `--set` makes numbers and booleans of some. */}}
{{- define "raftline.texts" -}}
{{- $texts := dict -}}
{{- range $key, $value := . }}{{ $_ := set $texts $key (ternary $value (toJson $value) (kindIs "string" $value)) }}{{ end -}}
{{ toYaml $texts }}
{{- end -}}
