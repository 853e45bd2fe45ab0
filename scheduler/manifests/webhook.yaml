# One entry of a MutatingWebhookConfiguration, less its clientConfig. The path is /gate.
name: gate.cpushare.io
admissionReviewVersions: [v1]
sideEffects: None
# A pod that arrives without the gate is still scheduled, with less control of order.
failurePolicy: Ignore
timeoutSeconds: 3
# A later webhook may set or change schedulerName, or set nodeName.
reinvocationPolicy: IfNeeded
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods]
    scope: Namespaced
matchConditions:
  # Our pods, and pods that carry our gate to another scheduler. A replay's schedulers remove it themselves.
  - name: opted-in-or-gated
    expression: >-
      has(object.spec.schedulerName) && (object.spec.schedulerName == 'cpushare' ||
      has(object.spec.schedulingGates) && object.spec.schedulingGates.exists(gate, gate.name == 'cpushare.io/queue') &&
      !object.spec.schedulerName.startsWith('cpushare-replay-'))
