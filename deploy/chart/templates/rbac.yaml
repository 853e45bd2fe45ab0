{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- $here := dict "root" . "name" "cpushare" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "cpushare.metadata" $here }}
---
{{ include "cpushare.role" (merge (dict "clusterWide" true "rules" (.Values.dryRun | ternary $rules.read (concat $rules.read $rules.write))) $here) }}
{{- if not .Values.dryRun }}
---
{{ include "cpushare.role" (merge (dict "rules" $rules.namespaced) $here) }}
{{- range $rules.kubeScheduler }}
---
{{ include "cpushare.binding" (dict "root" $ "name" (print "cpushare:" .) "clusterWide" true "role" . "account" "cpushare") }}
{{- end }}
{{- end }}
