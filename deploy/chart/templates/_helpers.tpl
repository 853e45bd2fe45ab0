{{/* A cluster has one scheduler named cpushare, so the objects' names do not depend on the release's. */}}
{{- define "cpushare.labels" -}}
app.kubernetes.io/name: cpushare
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "cpushare.selector" -}}
app.kubernetes.io/name: cpushare
app.kubernetes.io/component: scheduler
{{- end }}

{{/* Takes `root` and `name`; optionally `clusterWide`, `labels` and `annotations`. */}}
{{- define "cpushare.metadata" -}}
metadata:
  name: {{ .name }}
  {{- if not .clusterWide }}
  namespace: {{ .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- merge (include "cpushare.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes the image's values and the default tag. */}}
{{- define "cpushare.imageFields" -}}
{{- $image := first . -}}
{{- if $image.digest -}}
image: "{{ $image.repository }}@{{ $image.digest }}"
{{- else -}}
image: "{{ $image.repository }}:{{ $image.tag | default (last .) | required "the version of Kubernetes is incomplete: give all three numbers, or set kubeScheduler.image.tag" }}"
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "cpushare.image" -}}
{{ include "cpushare.imageFields" (list .Values.image (print .Chart.AppVersion (ternary "-cuda" "" .Values.gpu.enabled))) }}
{{- end }}

{{/* What the scheduler's pods and the restore Job's have in common. */}}
{{- define "cpushare.podFields" -}}
{{- $tolerations := .Values.tolerations }}
{{- if .Values.gpu.enabled }}
{{- $tolerations = append $tolerations (dict "key" .Values.gpu.resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $fields := dict "enableServiceLinks" false }}
{{- range $name, $value := dict "securityContext" .Values.podSecurityContext "imagePullSecrets" .Values.imagePullSecrets "nodeSelector" .Values.nodeSelector "tolerations" $tolerations }}
{{- if $value }}{{ $_ := set $fields $name $value }}{{ end }}
{{- end }}
{{- toYaml $fields }}
{{- end }}

{{/* A role and its binding to the ServiceAccount `account`, or else `name`. Takes the metadata's arguments and `rules`. */}}
{{- define "cpushare.role" -}}
{{- $kind := .clusterWide | default false | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "cpushare.metadata" . }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
{{ include "cpushare.binding" (merge (dict "role" .name "account" (.account | default .name)) .) }}
{{- end }}

{{- define "cpushare.binding" -}}
{{- $kind := .clusterWide | default false | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "cpushare.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* Takes the metadata's arguments. A pod without a class would get the cluster's default, which may preempt. */}}
{{- define "cpushare.priorityClass" -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "cpushare.metadata" (merge (dict "clusterWide" true) .) }}
value: 1000000000
preemptionPolicy: Never
description: For cpushare's own pods, which go first when there is room, and evict nobody.
{{- end }}

{{- define "cpushare.config" -}}
{{- $config := merge (deepCopy .Values.config) (dict "version" 1) }}
{{- if or .Values.nodePool.labels .Values.nodePool.tolerations }}
{{- $_ := set $config "nodePool" .Values.nodePool }}
{{- end -}}
cpushare.io/cpushare.yaml: |
  {{- toYaml $config | nindent 2 }}
{{- if not .Values.dryRun }}
{{- $scheduler := .Files.Get "files/kube-scheduler.yaml" | fromYaml }}
{{- $_ := set $scheduler.leaderElection "resourceNamespace" .Release.Namespace }}
{{- with dig "nodePool" "labels" dict $config }}
{{- $inPool := list }}
{{- range $key, $value := . }}
{{- $inPool = append $inPool (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $affinity := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list (dict "matchExpressions" $inPool))) }}
{{- $profile := first $scheduler.profiles }}
{{- $_ := set $profile "pluginConfig" (append ($profile.pluginConfig | default list) (dict "name" "NodeAffinity" "args" (dict "addedAffinity" $affinity))) }}
{{- end }}
cpushare.io/kube-scheduler.yaml: |
  {{- toYaml $scheduler | nindent 2 }}
{{- end }}
{{- end }}
