{{- if not .Values.dryRun }}
{{- $here := dict "root" . "name" "cpushare-webhook" }}
{{- $host := printf "cpushare.%s.svc" .Release.Namespace }}
{{- $target := dict "service" (dict "name" "cpushare" "namespace" .Release.Namespace) }}
{{- $annotations := dict }}

{{- if eq .Values.webhook.certificate "selfSigned" }}
{{- /* cpushare makes the certificate and sets caBundle, so that two renders are the same. */}}
{{- $_ := set $annotations "cpushare.io/inject-ca" "true" }}
{{- $rules := (.Files.Get "files/rbac.yaml" | fromYaml).certificate -}}
{{ include "cpushare.role" (merge (dict "clusterWide" true "rules" $rules "account" "cpushare") $here) }}

{{- else if eq .Values.webhook.certificate "certManager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/cpushare-webhook") -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "cpushare.metadata" $here }}
spec:
  secretName: cpushare-webhook
  dnsNames: [{{ $host }}]
  issuerRef:
    {{- .Values.webhook.issuerRef | default (dict "kind" "Issuer" "name" "cpushare-webhook") | toYaml | nindent 4 }}
{{- if not .Values.webhook.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "cpushare.metadata" $here }}
spec:
  selfSigned: {}
{{- end }}

{{- else if .Values.webhook.caBundle }}
{{- $_ := set $target "caBundle" (b64enc .Values.webhook.caBundle) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare" "clusterWide" true "annotations" $annotations) }}
webhooks:
  {{- /* A replica must never wait for its own webhook. */}}
  {{- $notOurs := printf "request.namespace != '%s' || object.spec.?schedulerName.orValue('') == 'cpushare' || !object.spec.?serviceAccountName.orValue('').startsWith('cpushare')" .Release.Namespace }}
  {{- range (.Files.Get "files/webhook.yaml" | fromYaml).webhooks }}
  {{- $_ := set . "matchConditions" (append .matchConditions (dict "name" "not-cpushare-itself" "expression" $notOurs)) }}
  {{- $_ := merge .clientConfig (deepCopy $target) }}
  {{- list . | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
