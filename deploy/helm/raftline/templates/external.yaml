{{- with $external := include "raftline.external" . | fromYaml }}
{{- $name := include "raftline.name" $ }}
{{- $isNodePort := eq .type "NodePort" }}
{{- $hosts := list "bootstrap" }}
{{- range until (int $.Values.broker.replicas) }}
{{- $hosts = append $hosts (printf "broker-%d" .) }}
{{- end }}
{{- $files := dict }}
{{- range $at, $host := $hosts }}
{{- $port := ternary (add (int $external.firstNodePort) $at) (int64 $external.port) $isNodePort }}
{{- $address := printf "%s.%s" $host $external.domain }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $host }}-external
  labels: {{- include "raftline.labels" $ | nindent 4 }}
  annotations: {{- include "raftline.texts" (merge (dict) (default dict $external.annotations) (dict "external-dns.alpha.kubernetes.io/hostname" $address)) | nindent 4 }}
spec:
  type: {{ $external.type }}
  {{- if not $isNodePort }}
  # The brokers then see their clients' addresses, by which they limit connections and failed logins.
  externalTrafficPolicy: Local
  {{- with $external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  ports:
    - {name: external, port: {{ $port }}, targetPort: external{{ if $isNodePort }}, nodePort: {{ $port }}{{ end }}}
  selector:
    {{- include "raftline.selector" $ | nindent 4 }}
    app.kubernetes.io/component: broker
  {{- if $at }}
  {{- $_ := set $files (printf "%d.toml" (sub $at 1)) (printf "advertise-listener = \"external=%s:%d\"\n" $address $port) }}
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ $host }}
  # A broker that is behind in one partition still leads others.
  publishNotReadyAddresses: true
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-broker-external
  labels: {{- include "raftline.labels" $ | nindent 4 }}
data: {{- toYaml $files | nindent 2 }}
{{- if not .tlsSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .secret }}
  labels: {{- include "raftline.labels" $ | nindent 4 }}
  annotations:
    # Clients outside trust its authority, and would have to be given a new one.
    helm.sh/resource-policy: keep
immutable: true
data:
  {{- with lookup "v1" "Secret" $.Release.Namespace .secret }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $authority := genCA (printf "%s external authority" $name) 3650 }}
  {{- $own := genSignedCert "external" nil (list (printf "*.%s" .domain)) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $own.Cert }}
  tls.key: {{ b64enc $own.Key }}
  {{- end }}
{{- end }}
{{- end }}
