apiVersion: v2
name: cpushare
description: A second kube-scheduler that divides each node's CPU by utility and resizes pods in place
type: application
version: 0.1.0
appVersion: 0.1.0
# In-place resize is on by default from 1.33. The suffix admits versions such as v1.34.1-eks-1.
kubeVersion: ">=1.33.0-0"
keywords: [scheduler, batch, cpu, in-place-resize]
annotations:
  artifacthub.io/license: Apache-2.0
