{{- $live := not .Values.dryRun }}
{{- $mountsCertificate := and $live (ne .Values.webhook.certificate "selfSigned") }}
{{- $replicas := $live | ternary (int .Values.replicas) (min 1 .Values.replicas) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare") }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- /*
    A new replica takes the room and the GPU of an old one, so an upgrade ends on a full cluster too.
    The first release, known by its pods' annotations, makes no room for a replica, so they all go at once.
    */}}
    {{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "cpushare" | dig "spec" "template" "metadata" "annotations" dict }}
    {{- $fromFirst := and $installed (not (hasKey $installed "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")) }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ empty $fromFirst | ternary "1" "100%" }}}
  selector:
    matchLabels:
      {{- include "cpushare.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "cpushare.selector" . | fromYaml) (include "cpushare.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* Not a ConfigMap: an old replica that restarts during an upgrade must not meet the new configuration. */}}
        {{- include "cpushare.config" . | nindent 8 }}
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
        kubectl.kubernetes.io/default-container: cpushare
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: cpushare
      priorityClassName: {{ .Values.priorityClassName | default "cpushare-replica" | quote }}
      # A leader makes room for its successor, and waits for the answers to its writes.
      terminationGracePeriodSeconds: 60
      {{- if and .Values.gpu.enabled .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ .Values.gpu.runtimeClassName | quote }}
      {{- end }}
      {{- include "cpushare.podFields" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels:
                    {{- include "cpushare.selector" $ | nindent 20 }}
            {{- end }}
        {{- end }}
      {{- if $live }}
      # As a sidecar, cpushare is ready before kube-scheduler starts, and stops after it. So a pod with a
      # bad image or configuration can never take the Lease.
      initContainers:
      {{- else }}
      containers:
      {{- end }}
        - name: cpushare
          {{- if $live }}
          restartPolicy: Always
          {{- end }}
          {{- include "cpushare.image" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/cpushare/cpushare.yaml
            - --metrics-address=:9090
            - --log-level={{ .Values.logLevel }}
            - --log-format=json
            {{- if $live }}
            - --webhook-address=:9443
            {{- if $mountsCertificate }}
            - --webhook-cert=/etc/webhook/tls.crt
            - --webhook-key=/etc/webhook/tls.key
            {{- else }}
            - --webhook-self-signed
            {{- end }}
            {{- else }}
            - --dry-run
            {{- end }}
            {{- if .Values.gpu.enabled }}
            - --expect-gpu
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
            {{- if $live }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 2
            timeoutSeconds: 5
          # A restarted kube-scheduler can win its Lease back before the standby's does, so a hung cpushare
          # must not wait long for its own restart.
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 4
            terminationGracePeriodSeconds: 1
          resources:
            {{- $resources := deepCopy (.Values.resources | default dict) }}
            {{- if .Values.gpu.enabled }}
            {{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
            {{- end }}
            {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cpushare, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $mountsCertificate }}
            - {name: webhook, mountPath: /etc/webhook, readOnly: true}
            {{- end }}
            {{- if $live }}
      containers:
        - name: kube-scheduler
          {{- include "cpushare.imageFields" (list .Values.kubeScheduler.image (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version)) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/cpushare/kube-scheduler.yaml
            - --secure-port=0
            - --logging-format=json
            {{- /* For a pod that must preempt for a port or an affinity: see docs/policy.md. The flag is deprecated. */}}
            {{- if semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version }}
            - --pod-max-in-unschedulable-pods-duration=15s
            {{- end }}
            {{- range .Values.kubeScheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Time for the Service to drop this pod, and for the leader to see the pod that replaces it.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          # This probes cpushare: when it is down, this kube-scheduler restarts, and so gives up the Lease.
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 2
            timeoutSeconds: 3
            terminationGracePeriodSeconds: 1
          resources:
            {{- toYaml (.Values.kubeScheduler.resources | default dict) | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cpushare, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              {{- range $annotation, $_ := include "cpushare.config" . | fromYaml }}
              - {path: {{ base $annotation }}, fieldRef: {fieldPath: "metadata.annotations['{{ $annotation }}']"}}
              {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- if $mountsCertificate }}
        - {name: webhook, secret: {secretName: cpushare-webhook}}
        {{- end }}
