# Where clients start. They then connect to each broker by its own name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "raftline.name" . }}-bootstrap
  labels: {{- include "raftline.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "raftline.selector" . | nindent 4 }}
    app.kubernetes.io/component: broker
  ports:
    - {name: raftline, port: 9092}
