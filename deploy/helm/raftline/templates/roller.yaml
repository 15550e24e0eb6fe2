{{- $name := include "raftline.name" . }}
{{- $roller := default dict .Values.roller }}
{{- /* While a release is being secured, some controllers have no TLS yet, and all take plain text. */}}
{{- $usesTls := and (include "raftline.secured" .) (not .Values.security.allowPlaintext) }}
{{- $controllers := list }}
{{- range $id := until (int .Values.controller.replicas) }}
{{- $controllers = append $controllers (printf "%s-controller-%d.%s-controller.%s:9192" $name $id $name (include "raftline.domain" $)) }}
{{- end }}
{{- $pods := list }}
{{- range $role := list "controller" "broker" }}
{{- range $id := until (int (index $.Values $role).replicas) }}
{{- $pods = append $pods (printf "%s-%s-%d" $name $role $id) }}
{{- end }}
{{- end }}
# One budget for both roles, which the roller's evictions share with those of a machine's drain.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "raftline.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "raftline.selector" . | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-roller
  labels: {{- include "raftline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-roller
  labels: {{- include "raftline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ $name }}-controller, {{ $name }}-broker], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods], resourceNames: {{ toJson $pods }}, verbs: [delete]}
  - {apiGroups: [""], resources: [pods/eviction], resourceNames: {{ toJson $pods }}, verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-roller
  labels: {{- include "raftline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-roller}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-roller, namespace: {{ quote .Release.Namespace }}}
---
# It replaces outdated pods one at a time, and only while all the others are in sync. A StatefulSet whose pods start
# together would go on while another pod is down (kubernetes#96218).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-roller
  labels: {{- include "raftline.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "raftline.rollerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml (merge (include "raftline.rollerSelector" . | fromYaml) (default dict .Values.commonLabels)) | nindent 8 }}
    spec:
      {{- include "raftline.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}-roller
      # By default it may run wherever a controller may.
      nodeSelector: {{ default .Values.controller.nodeSelector $roller.nodeSelector | toJson }}
      tolerations: {{ default .Values.controller.tolerations $roller.tolerations | toJson }}
      containers:
        - name: roller
          {{- include "raftline.container" . | nindent 10 }}
          args: [kubernetes, roll, {{ $name }}-controller, {{ $name }}-broker, --namespace={{ .Release.Namespace }}]
          resources: {{ default dict $roller.resources | toJson }}
          env:
            - {name: RAFTLINE_BOOTSTRAP, value: {{ join "," $controllers | quote }}}
            {{- if $usesTls }}
            {{- include "raftline.tlsEnv" . | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/raftline/tls, readOnly: true}
      volumes:
        {{- include "raftline.tlsVolume" . | nindent 8 }}
            {{- end }}
