# Written by deploy/render.py from scheduler/manifests/webhook.yaml. Do not edit.
# One entry of a MutatingWebhookConfiguration, less its clientConfig. The path is /gate.
name: gate.cpushare.io
admissionReviewVersions: [v1]
sideEffects: None
# A pod that arrives without the gate is still scheduled, with less control of order.
failurePolicy: Ignore
timeoutSeconds: 3
# Another webhook may be the one that sets schedulerName.
reinvocationPolicy: IfNeeded
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods]
    scope: Namespaced
matchConditions:
  - name: opted-in
    expression: has(object.spec.schedulerName) && object.spec.schedulerName == 'cpushare'
