{{- /*
The Job runs after the webhook and the scheduler's rights are gone. So a replica that is still stopping can
change nothing, and --force need not wait for its Lease to lapse.
*/}}
{{- $hook := "post-delete" }}
{{- if .Values.dryRun }}
{{- $wasLive := or .Values.restore.inDryRun (lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace "cpushare") }}
{{- $hook = empty $wasLive | ternary "" "post-upgrade" }}
{{- end }}
{{- if and .Values.restore.enabled $hook }}
{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $here := dict "root" . "name" "cpushare-restore" "annotations" $annotations -}}
apiVersion: v1
kind: ServiceAccount
{{ include "cpushare.metadata" $here }}
---
{{ include "cpushare.role" (merge (dict "clusterWide" true "rules" (concat $rules.read $rules.write)) $here) }}
---
{{ include "cpushare.role" (merge (dict "rules" $rules.namespaced) $here) }}
{{- if not .Values.priorityClassName }}
---
{{ include "cpushare.priorityClass" $here }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{- $last := merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed") $annotations }}
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-restore" "annotations" $last) }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "cpushare.labels" . | nindent 8 }}
        # A mesh's sidecar would keep the Job from ending.
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: cpushare-restore
      priorityClassName: {{ .Values.priorityClassName | default "cpushare-restore" | quote }}
      restartPolicy: Never
      {{- include "cpushare.podFields" . | nindent 6 }}
      containers:
        - name: restore
          {{- include "cpushare.image" . | nindent 10 }}
          args: [restore, --force, "--namespace={{ .Release.Namespace }}", "--wait={{ .Values.restore.waitSeconds | default 0 }}"]
          # No CPU request: it must start on a full cluster, and take no room from the pods that it restores.
          resources:
            requests: {memory: 128Mi}
{{- end }}
