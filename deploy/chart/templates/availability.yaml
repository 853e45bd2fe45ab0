{{- if not .Values.dryRun }}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cpushare.selector" . | nindent 6 }}
{{- end }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare" "clusterWide" true) }}
value: 1000000000
description: For cpushare itself, which must find room on a cluster that it has filled.
{{- end }}
{{- end }}
