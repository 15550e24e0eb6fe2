{{- $policy := default dict .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $role, $port := dict "controller" 9192 "broker" 9092 }}
{{- $peers := list }}
{{- range list "raftline.selector" "raftline.rollerSelector" }}
{{- $peers = append $peers (dict "podSelector" (dict "matchLabels" (include . $ | fromYaml))) }}
{{- end }}
{{- $peers = concat $peers (default list $policy.monitors) }}
{{- if eq $role "broker" }}
{{- $peers = concat $peers (default (list (dict "podSelector" dict)) $policy.clients) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "raftline.name" $ }}-{{ $role }}
  labels: {{- include "raftline.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "raftline.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $port }}}]
      from: {{- toYaml $peers | nindent 8 }}
    {{- with and (eq $role "broker") (include "raftline.external" $ | fromYaml) }}
    - ports: [{port: 9094}]
      {{- with .sourceRanges }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
