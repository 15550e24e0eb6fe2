{{- $secured := include "raftline.secured" . }}
{{- $trustFiles := include "raftline.trustFiles" . | fromYaml }}
{{- $store := default dict .Values.objectStore }}
{{- range $role, $port := dict "controller" 9192 "broker" 9092 }}
{{- $values := index $.Values $role }}
{{- $name := printf "%s-%s" (include "raftline.name" $) $role }}
{{- $address := printf "%s-$(RAFTLINE_ID).%s.%s:%d" $name $name (include "raftline.domain" $) $port }}
{{- $mirrorSecret := and (eq $role "broker") $.Values.mirrorConfigSecret }}
{{- $zones := include "raftline.zones" $ | fromYaml }}
{{- $learnsZone := and (eq $role "broker") $zones.enabled }}
{{- $external := and (eq $role "broker") (include "raftline.external" $ | fromYaml) }}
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
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $values.replicas }}
  # Pods start together, and the roller replaces them.
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml (merge (fromYaml $selector) (default dict $values.podLabels) (default dict $.Values.commonLabels)) | nindent 8 }}
      {{- $annotations := deepCopy (default dict $values.podAnnotations) }}
      {{- with $external }}
      {{- /* A broker reads its outside address as it starts, so a new one must replace the pod. */}}
      {{- $_ := set $annotations "raftline/external" (printf "%s %s %v %v" .type .domain (int .port) (int .firstNodePort)) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- include "raftline.texts" . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "raftline.pod" $ | nindent 6 }}
      {{- include "raftline.placement" (list $ $role) | nindent 6 }}
      serviceAccountName: {{ include "raftline.serviceAccount" $ | quote }}
      automountServiceAccountToken: false
      # A node hands over what it leads, and exits within 10 s.
      terminationGracePeriodSeconds: 30
      {{- if $learnsZone }}
      initContainers:
        - name: zone
          {{- include "raftline.container" $ | nindent 10 }}
          args: [kubernetes, zone, $(NODE_NAME), /etc/raftline/zone/name, {{ printf "--label=%s" $zones.label | quote }}]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources: {{- toYaml $values.resources | nindent 12 }}
          volumeMounts:
            - {name: zone, mountPath: /etc/raftline/zone}
            - {name: zone-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      {{- end }}
      containers:
        - name: {{ $role }}
          {{- include "raftline.container" $ | nindent 10 }}
          # Settings are flags, since a misspelt flag is refused and a misspelt variable is not.
          args:
            - {{ $role }}
            {{- range $flag, $value := $values.settings }}
            - {{ printf "--%s=%v" $flag (ternary (int64 $value) $value (kindIs "float64" $value)) | quote }}
            {{- end }}
            {{- if eq $role "controller" }}
            {{- $factor := dict "default.replication.factor" (min 3 $.Values.broker.replicas) }}
            {{- range $name, $value := mustMergeOverwrite $factor (default dict $.Values.clusterConfig) }}
            {{- /* YAML reads off as false. */}}
            {{- $value = ternary "off" $value (and (eq $name "auto.repair.mode") (eq (toString $value) "false")) }}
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
            {{- include "raftline.tlsEnv" $ | nindent 12 }}
            {{- if $.Values.security.allowPlaintext }}
            - {name: RAFTLINE_ALLOW_PLAINTEXT, value: "true"}
            {{- end }}
            {{- range $volume, $file := $trustFiles }}
            - {name: {{ $file.variable }}, value: /etc/raftline/{{ $volume }}/{{ $file.key }}}
            {{- end }}
            {{- with include "raftline.oidcEnv" $ }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- if eq $role "controller" }}
            - {name: RAFTLINE_ADMIN_PASSWORD_FILE, value: /etc/raftline/admin/password}
            {{- end }}
            {{- else }}
            - {name: RAFTLINE_AUTH, value: "false"}
            # Volumes that a secured release has left stay closed.
            - {name: RAFTLINE_MAY_REOPEN, value: "false"}
            {{- end }}
            {{- if $learnsZone }}
            - {name: RAFTLINE_RACK_FILE, value: /etc/raftline/zone/name}
            {{- end }}
            {{- if $external }}
            - {name: RAFTLINE_LISTENER, value: "external=0.0.0.0:9094"}
            - {name: RAFTLINE_LISTENER_CERT, value: external=/etc/raftline/external-tls/tls.crt}
            - {name: RAFTLINE_LISTENER_KEY, value: external=/etc/raftline/external-tls/tls.key}
            - {name: RAFTLINE_CONFIG, value: /etc/raftline/external/$(RAFTLINE_ID).toml}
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
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $store.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: raftline, containerPort: {{ $port }}}
            {{- if $external }}
            - {name: external, containerPort: 9094}
            {{- end }}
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
          # This is what makes an update, or an eviction, wait until every other node is in sync.
          readinessProbe:
            httpGet: {path: "/readyz?in-sync", port: raftline}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml $values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/raftline}
            {{- if $secured }}
            # With a subPath, a renewed certificate would not reach the pod.
            - {name: tls, mountPath: /etc/raftline/tls, readOnly: true}
            {{- range $volume, $file := $trustFiles }}
            - {name: {{ $volume }}, mountPath: /etc/raftline/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- if eq $role "controller" }}
            - {name: admin, mountPath: /etc/raftline/admin, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if $mirrorSecret }}
            - {name: mirror, mountPath: /etc/raftline/mirror, readOnly: true}
            {{- end }}
            {{- if $learnsZone }}
            - {name: zone, mountPath: /etc/raftline/zone, readOnly: true}
            {{- end }}
            {{- if $external }}
            - {name: external, mountPath: /etc/raftline/external, readOnly: true}
            - {name: external-tls, mountPath: /etc/raftline/external-tls, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- if or $secured $mirrorSecret $learnsZone $values.extraVolumes }}
      volumes:
        {{- if $secured }}
        {{- include "raftline.tlsVolume" $ | nindent 8 }}
        {{- range $volume, $file := $trustFiles }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $file.secret }}
            defaultMode: 0440
            items:
              - {key: {{ $file.key }}, path: {{ $file.key }}}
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
        {{- if $learnsZone }}
        - {name: zone, emptyDir: {}}
        - name: zone-token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
        {{- with $external }}
        - name: external
          configMap: {name: {{ $name }}-external}
        - name: external-tls
          secret:
            secretName: {{ quote .secret }}
            defaultMode: 0440
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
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
