{{- $account := default dict .Values.serviceAccount }}
{{- if and $account.name $account.annotations }}
{{- fail "serviceAccount.annotations are only for the account that the chart makes: leave serviceAccount.name out, or annotate yours" }}
{{- end }}
{{- if not $account.name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "raftline.serviceAccount" . }}
  labels: {{- include "raftline.labels" . | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{- include "raftline.texts" . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if (include "raftline.zones" . | fromYaml).enabled }}
{{- $name := printf "%s:%s:zone" .Release.Namespace (include "raftline.name" .) }}
---
# A pod cannot see its machine's labels, so a broker's init container asks for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- include "raftline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "raftline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "raftline.serviceAccount" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
