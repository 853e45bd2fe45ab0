{{- if and (not .Values.dryRun) (gt (int .Values.replicas) 1) }}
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
{{ include "cpushare.priorityClass" (dict "root" . "name" "cpushare-replica") }}
{{- if lookup "scheduling.k8s.io/v1" "PriorityClass" "" "cpushare" | dig "metadata" "labels" "app.kubernetes.io/name" "" | eq "cpushare" }}
---
{{- /*
The first chart's class preempts, and cannot be changed. This hook removes it before an upgrade that also adds
replicas can make the old ReplicaSet start one.
*/}}
{{- $first := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{ include "cpushare.priorityClass" (dict "root" . "name" "cpushare" "annotations" $first) }}
{{- end }}
{{- end }}
