{{- $here := dict "root" . "name" "cpushare" "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "cpushare.metadata" $here }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cpushare}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
      # A series' `namespace` is the tenant's. Without this, cpushare's own would replace it.
      honorLabels: true
      # A Prometheus with overrideHonorLabels renames it all the same, so it is put back.
      metricRelabelings:
        - {action: replace, sourceLabels: [exported_namespace], regex: (.+), targetLabel: namespace}
        - {action: labeldrop, regex: exported_namespace}
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "cpushare.metadata" $here }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-dashboard" "labels" (merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1"))) }}
data:
  cpushare.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
{{- with .Values.monitoring.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "cpushare.metadata" (dict "root" $ "name" "cpushare") }}
spec:
  podSelector:
    matchLabels:
      {{- include "cpushare.selector" $ | nindent 6 }}
  ingress:
    - ports: [{port: 9443}]
    - ports: [{port: 9090}]
      from: {{ toJson . }}
{{- end }}
