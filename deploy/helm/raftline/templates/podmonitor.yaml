{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "raftline.name" . }}
  labels:
    {{- include "raftline.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "raftline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: raftline
      {{- if include "raftline.secured" . }}
      {{- $login := required "with security, Prometheus must log in: set podMonitor.loginSecret" .Values.podMonitor.loginSecret }}
      scheme: https
      tlsConfig:
        ca:
          secret: {name: {{ include "raftline.tlsSecret" . | quote }}, key: ca.crt}
        # Pods are scraped by address, and every node's certificate has this name.
        serverName: node.raftline.internal
      basicAuth:
        username: {name: {{ quote $login }}, key: username}
        password: {name: {{ quote $login }}, key: password}
      {{- end }}
      relabelings:
        # The alerts and the dashboard take each job whose name starts with raftline for a cluster.
        - targetLabel: job
          replacement: raftline/{{ .Release.Namespace }}/{{ .Release.Name }}
        # A pod's name outlasts its address.
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
{{- end }}
