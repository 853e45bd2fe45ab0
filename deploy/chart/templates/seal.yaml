# cpushare puts here the key that seals each pod's record of its original request, and its webhook's certificate.
# It outlives the release, a dry run and any sync: without it, no shrunken pod could be restored.
{{- $kept := dict "helm.sh/resource-policy" "keep" }}
{{- $_ := set $kept "argocd.argoproj.io/sync-options" "Prune=false,Delete=false,Replace=false" }}
{{- $_ := set $kept "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
apiVersion: v1
kind: Secret
{{ include "cpushare.metadata" (dict "root" . "name" "cpushare-seal" "annotations" $kept) }}
