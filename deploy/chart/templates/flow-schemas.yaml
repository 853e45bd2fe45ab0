{{- /* With `helm upgrade --reuse-values`, a value that the last chart lacked is empty. */}}
{{- if and (not .Values.dryRun) (ne (toString .Values.flowSchemas) "false") }}
{{- $subjects := list (dict "kind" "ServiceAccount" "serviceAccount" (dict "name" "cpushare" "namespace" .Release.Namespace)) }}
# Outside kube-system, a Lease's renewals would queue behind the same account's other requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-leader-election" "clusterWide" true) }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ quote .Release.Namespace }}]
---
# The default scheduler's level. As one flow, cpushare cannot crowd out the others there.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare" "clusterWide" true) }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
