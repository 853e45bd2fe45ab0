# Written by deploy/render.py from scheduler/manifests/webhook.yaml. Do not edit.
# The entries of a MutatingWebhookConfiguration. Complete each clientConfig, and keep its path.
webhooks:
  - &gate
    name: gate.cpushare.io
    clientConfig: {service: {path: /gate}}
    namespaceSelector:
      matchExpressions: [{key: cpushare.io/enabled, operator: NotIn, values: &true ["true", "True", "TRUE"]}]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    # A pod that arrives without the gate is still scheduled, with less control of order.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # A later webhook may set or change schedulerName, or set nodeName.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      # Other schedulers' pods too: a webhook that was skipped is not called again when a later one opts the
      # pod in, and any pod could take the quota that a shrink has freed.
      - name: ours-or-outside-kube-system
        expression: >-
          request.namespace != 'kube-system' || object.spec.?schedulerName.orValue('') == 'cpushare' ||
          object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'cpushare.io/queue')
      # A replay's schedulers remove the gate themselves.
      - name: not-a-replay
        expression: "!object.spec.?schedulerName.orValue('').startsWith('cpushare-replay-')"

  # It comes second so that, if a label is too new for the API server's cache, the call above gives it time.
  - <<: *gate
    name: labelled.cpushare.io
    clientConfig: {service: {path: /gate/labelled}}
    namespaceSelector:
      matchExpressions: [{key: cpushare.io/enabled, operator: In, values: *true}]

  # Someone else's resize could take that quota too.
  - name: quota.cpushare.io
    clientConfig: {service: {path: /gate}}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize], scope: Namespaced}
    matchConditions:
      - name: not-our-resize
        # Anyone can name a field manager, but not everyone may bind pods.
        expression: >-
          !request.options.?fieldManager.orValue('').startsWith('cpushare') ||
          !authorizer.group('').resource('pods').subresource('binding').check('create').allowed()

  # A LimitRange adds its defaults to a resize of an older pod, and a memory limit could get the pod killed.
  - name: defaults.cpushare.io
    clientConfig: {service: {path: /gate}}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail # only a resize of cpushare's own can fail by it
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded # as the defaults are added again
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize], scope: Namespaced}
    matchConditions:
      - name: our-resize
        expression: request.options.?fieldManager.orValue('') == 'cpushare'
      - name: gains-a-figure
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).map(c,
          size(c.?resources.?requests.orValue({})) + size(c.?resources.?limits.orValue({}))) !=
          (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c,
          size(c.?resources.?requests.orValue({})) + size(c.?resources.?limits.orValue({})))
