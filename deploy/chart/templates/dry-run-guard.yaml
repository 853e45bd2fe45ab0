{{- /*
Where the chart is only rendered, it cannot tell that a dry run replaces a live cpushare, whose pods would
stay shrunken and gated. So a live render makes this immutable, and a dry run that will not restore tries to
change it. That fails Argo CD's first wave, before anything else is touched, and the error shows the name.
*/}}
{{- $onlyRendered := not (lookup "v1" "ServiceAccount" .Release.Namespace "").kind }}
{{- if and $onlyRendered .Values.restore.enabled (not (and .Values.dryRun .Values.restore.inDryRun)) }}
{{- $first := dict "argocd.argoproj.io/sync-wave" "-1" -}}
apiVersion: v1
kind: ConfigMap
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-is-live-so-set-restore.in-dry-run" "annotations" $first) }}
immutable: {{ not .Values.dryRun }}
data:
  live: {{ not .Values.dryRun | quote }}
{{- end }}
