apiVersion: v1
kind: ConfigMap
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare") }}
data:
  {{- include "cpushare.config" . | nindent 2 }}
