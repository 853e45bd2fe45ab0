{{- if not .Values.dryRun }}
# cpushare puts here the key that seals each pod's record of its original request.
# It outlives the release: without it, no shrunken pod could be restored.
apiVersion: v1
kind: Secret
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-seal" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}
