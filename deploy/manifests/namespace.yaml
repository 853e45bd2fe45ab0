# Written by deploy/render.py from deploy/chart. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: cpushare-system
---
apiVersion: v1
kind: Secret
metadata:
  name: cpushare-seal
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false,Replace=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
