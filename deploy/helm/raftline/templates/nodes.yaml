{{- $secured := include "raftline.secured" . }}
{{- $store := default dict .Values.objectStore }}
{{- range $role, $port := dict "controller" 9192 "broker" 9092 }}
{{- $values := index $.Values $role }}
{{- $name := printf "%s-%s" (include "raftline.name" $) $role }}
{{- $address := printf "%s-$(RAFTLINE_ID).%s.%s:%d" $name $name (include "raftline.domain" $) $port }}
{{- $mirrorSecret := and (eq $role "broker") $.Values.mirrorConfigSecret }}
{{- $component := printf "app.kubernetes.io/component: %s" $role }}
{{- $selector := printf "%s\n%s" (include "raftline.selector" $) $component }}
{{- $labels := printf "%s\n%s" (include "raftline.labels" $) $component }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # Nodes must reach each other in order to get ready.
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: raftline, port: {{ $port }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $values.replicas }}
  # Pods start together. An update still replaces one at a time, and waits until that one is ready.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # A service called raftline would otherwise set RAFTLINE_PORT and the like.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- with $store.serviceAccount }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      # A node hands over what it leads, and exits within 10 s.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          {{- if eq $.Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $selector | nindent 18 }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
            {{- end }}
      {{- with $values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ printf "%s:%s" $.Values.image.repository (default $.Chart.AppVersion $.Values.image.tag) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          # Settings are flags, since a misspelt flag is refused and a misspelt variable is not.
          args:
            - {{ $role }}
            {{- range $flag, $value := $values.settings }}
            - {{ printf "--%s=%v" $flag (ternary (int64 $value) $value (kindIs "float64" $value)) | quote }}
            {{- end }}
            {{- if eq $role "controller" }}
            {{- $factor := dict "default.replication.factor" (min 3 $.Values.broker.replicas) }}
            {{- range $name, $value := mustMergeOverwrite $factor (default dict $.Values.clusterConfig) }}
            - {{ printf "--cluster-config=%s=%v" $name (ternary (int64 $value) $value (and (kindIs "float64" $value) (eq (floor $value) (float64 $value)))) | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: RAFTLINE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - {name: RAFTLINE_DATA_DIR, value: /var/lib/raftline}
            - {name: RAFTLINE_LISTEN, value: "0.0.0.0:{{ $port }}"}
            {{- if eq $role "controller" }}
            - name: RAFTLINE_QUORUM
              value: {{ include "raftline.quorum" $ | quote }}
            {{- else }}
            - name: RAFTLINE_CONTROLLERS
              value: {{ include "raftline.quorum" $ | quote }}
            - name: RAFTLINE_ADVERTISE
              value: {{ $address }}
            {{- end }}
            {{- if $secured }}
            - {name: RAFTLINE_TLS_CERT, value: /etc/raftline/tls/tls.crt}
            - {name: RAFTLINE_TLS_KEY, value: /etc/raftline/tls/tls.key}
            - {name: RAFTLINE_TLS_CA, value: /etc/raftline/tls/ca.crt}
            {{- if eq $role "controller" }}
            - {name: RAFTLINE_ADMIN_PASSWORD_FILE, value: /etc/raftline/admin/password}
            {{- end }}
            {{- else }}
            - {name: RAFTLINE_AUTH, value: "false"}
            # Volumes that a secured release has left stay closed.
            - {name: RAFTLINE_MAY_REOPEN, value: "false"}
            {{- end }}
            {{- if $mirrorSecret }}
            - {name: RAFTLINE_MIRROR_CONFIG_DIR, value: /etc/raftline/mirror}
            {{- end }}
            {{- with $store.url }}
            - {name: RAFTLINE_OBJECT_STORE, value: {{ quote . }}}
            {{- end }}
            {{- if $store.instanceCredentials }}
            - {name: RAFTLINE_OBJECT_STORE_INSTANCE_CREDENTIALS, value: "true"}
            {{- end }}
            # For `kubectl exec POD -- raftline ...`. With TLS, it must be a name in the certificate.
            - name: RAFTLINE_BOOTSTRAP
              value: {{ if $secured }}{{ $address }}{{ else }}127.0.0.1:{{ $port }}{{ end }}
          {{- with $store.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: raftline, containerPort: {{ $port }}}
          # A node answers nothing until it has recovered its logs, for which it gets 30 minutes.
          startupProbe:
            httpGet: {path: /livez, port: raftline}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /livez, port: raftline}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # This is what makes an update, or an eviction, wait until the last node is back in sync.
          readinessProbe:
            httpGet: {path: "/readyz?in-sync", port: raftline}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/raftline}
            {{- if $secured }}
            # With a subPath, a renewed certificate would not reach the pod.
            - {name: tls, mountPath: /etc/raftline/tls, readOnly: true}
            {{- if eq $role "controller" }}
            - {name: admin, mountPath: /etc/raftline/admin, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if $mirrorSecret }}
            - {name: mirror, mountPath: /etc/raftline/mirror, readOnly: true}
            {{- end }}
      {{- if or $secured $mirrorSecret }}
      # The files belong to root and to fsGroup. Naming their keys makes a missing one an event of the pod.
      volumes:
        {{- if $secured }}
        - name: tls
          secret:
            secretName: {{ include "raftline.tlsSecret" $ | quote }}
            defaultMode: 0440
            items:
              {{- range list "tls.crt" "tls.key" "ca.crt" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- if eq $role "controller" }}
        - name: admin
          secret:
            secretName: {{ include "raftline.adminSecret" $ | quote }}
            defaultMode: 0440
            items:
              - {key: password, path: password}
        {{- end }}
        {{- end }}
        {{- with $mirrorSecret }}
        - name: mirror
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $values.storage.size }}
{{- end }}
