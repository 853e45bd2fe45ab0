apiVersion: v1
kind: Service
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare") }}
spec:
  selector:
    {{- include "cpushare.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090}
    {{- if not .Values.dryRun }}
    - {name: webhook, port: 443, targetPort: 9443}
    {{- end }}
