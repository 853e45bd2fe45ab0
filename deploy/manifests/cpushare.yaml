# Written by deploy/render.py from deploy/chart. Do not edit.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: cpushare-replica
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
value: 1000000000
preemptionPolicy: Never
description: For cpushare's own pods, which go first when there is room, and evict
  nobody.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: cpushare
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cpushare
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
rules:
- apiGroups:
  - ''
  resources:
  - pods
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  - limitranges
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling.k8s.io
  resources:
  - verticalpodautoscalers
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - metrics.k8s.io
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods
  - pods/status
  - pods/resize
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/binding
  - events
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cpushare-webhook
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - cpushare
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  - list
  - watch
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cpushare
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cpushare
subjects:
- kind: ServiceAccount
  name: cpushare
  namespace: cpushare-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cpushare:system:kube-scheduler
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: cpushare
  namespace: cpushare-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cpushare:system:volume-scheduler
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: cpushare
  namespace: cpushare-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cpushare-webhook
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cpushare-webhook
subjects:
- kind: ServiceAccount
  name: cpushare
  namespace: cpushare-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - cpushare
  - cpushare-scheduler
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - ''
  resourceNames:
  - cpushare-seal
  resources:
  - secrets
  verbs:
  - get
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - create
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cpushare
subjects:
- kind: ServiceAccount
  name: cpushare
  namespace: cpushare-system
---
apiVersion: v1
kind: Service
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/component: scheduler
  ports:
  - name: metrics
    port: 9090
  - name: webhook
    port: 443
    targetPort: 9443
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cpushare
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: cpushare
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: cpushare
        app.kubernetes.io/name: cpushare
        app.kubernetes.io/version: 0.1.0
      annotations:
        cpushare.io/cpushare.yaml: |
          version: 1
        cpushare.io/kube-scheduler.yaml: |
          apiVersion: kubescheduler.config.k8s.io/v1
          clientConnection:
            burst: 1000
            qps: 500
          extenders:
          - bindVerb: bind
            filterVerb: filter
            httpTimeout: 5m
            ignorable: false
            nodeCacheCapable: true
            preemptVerb: preempt
            prioritizeVerb: prioritize
            urlPrefix: http://127.0.0.1:8888
            weight: 1
          kind: KubeSchedulerConfiguration
          leaderElection:
            leaderElect: true
            leaseDuration: 10s
            renewDeadline: 8s
            resourceName: cpushare-scheduler
            resourceNamespace: cpushare-system
            retryPeriod: 1s
          percentageOfNodesToScore: 100
          podInitialBackoffSeconds: 1
          podMaxBackoffSeconds: 1
          profiles:
          - plugins:
              multiPoint:
                disabled:
                - name: NodeResourcesFit
                enabled:
                - name: NodeResourcesFit
              preScore:
                disabled:
                - name: NodeResourcesFit
                - name: NodeResourcesBalancedAllocation
              score:
                disabled:
                - name: NodeResourcesFit
                - name: NodeResourcesBalancedAllocation
            schedulerName: cpushare
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
        kubectl.kubernetes.io/default-container: cpushare
    spec:
      serviceAccountName: cpushare
      priorityClassName: cpushare-replica
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: cpushare
                  app.kubernetes.io/component: scheduler
          - weight: 50
            podAffinityTerm:
              topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: cpushare
                  app.kubernetes.io/component: scheduler
      initContainers:
      - name: cpushare
        restartPolicy: Always
        image: cpushare:0.1.0
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        args:
        - serve
        - --config=/etc/cpushare/cpushare.yaml
        - --metrics-address=:9090
        - --log-level=info
        - --log-format=json
        - --webhook-address=:9443
        - --webhook-self-signed
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: metrics
          containerPort: 9090
        - name: webhook
          containerPort: 9443
        startupProbe:
          httpGet:
            path: /readyz
            port: 9090
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet:
            path: /readyz
            port: 9090
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: 9090
          periodSeconds: 2
          timeoutSeconds: 3
          failureThreshold: 4
          terminationGracePeriodSeconds: 1
        resources:
          requests:
            cpu: 500m
            memory: 512Mi
        volumeMounts:
        - name: config
          mountPath: /etc/cpushare
          readOnly: true
        - name: tmp
          mountPath: /tmp
      containers:
      - name: kube-scheduler
        image: registry.k8s.io/kube-scheduler:v1.34.3
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        command:
        - kube-scheduler
        args:
        - --config=/etc/cpushare/kube-scheduler.yaml
        - --secure-port=0
        - --logging-format=json
        - --pod-max-in-unschedulable-pods-duration=15s
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 9090
          periodSeconds: 2
          timeoutSeconds: 3
          terminationGracePeriodSeconds: 1
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        volumeMounts:
        - name: config
          mountPath: /etc/cpushare
          readOnly: true
      volumes:
      - name: config
        downwardAPI:
          items:
          - path: cpushare.yaml
            fieldRef:
              fieldPath: metadata.annotations['cpushare.io/cpushare.yaml']
          - path: kube-scheduler.yaml
            fieldRef:
              fieldPath: metadata.annotations['cpushare.io/kube-scheduler.yaml']
      - name: tmp
        emptyDir: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: cpushare
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
  annotations:
    cpushare.io/inject-ca: 'true'
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: cpushare
      namespace: cpushare-system
      path: /gate
  failurePolicy: Ignore
  matchConditions:
  - expression: request.namespace != 'kube-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'cpushare.io/queue')
    name: ours-or-outside-kube-system
  - expression: '!object.spec.?schedulerName.orValue('''').startsWith(''cpushare-replay-'')'
    name: not-a-replay
  - expression: request.namespace != 'cpushare-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || !object.spec.?serviceAccountName.orValue('').startsWith('cpushare')
    name: not-cpushare-itself
  name: gate.cpushare.io
  namespaceSelector:
    matchExpressions:
    - key: cpushare.io/enabled
      operator: NotIn
      values:
      - 'true'
      - 'True'
      - 'TRUE'
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: cpushare
      namespace: cpushare-system
      path: /gate/labelled
  failurePolicy: Ignore
  matchConditions:
  - expression: request.namespace != 'kube-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'cpushare.io/queue')
    name: ours-or-outside-kube-system
  - expression: '!object.spec.?schedulerName.orValue('''').startsWith(''cpushare-replay-'')'
    name: not-a-replay
  - expression: request.namespace != 'cpushare-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || !object.spec.?serviceAccountName.orValue('').startsWith('cpushare')
    name: not-cpushare-itself
  name: labelled.cpushare.io
  namespaceSelector:
    matchExpressions:
    - key: cpushare.io/enabled
      operator: In
      values:
      - 'true'
      - 'True'
      - 'TRUE'
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: cpushare
      namespace: cpushare-system
      path: /gate
  failurePolicy: Ignore
  matchConditions:
  - expression: '!request.options.?fieldManager.orValue('''').startsWith(''cpushare'')
      || !authorizer.group('''').resource(''pods'').subresource(''binding'').check(''create'').allowed()'
    name: not-our-resize
  - expression: request.namespace != 'cpushare-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || !object.spec.?serviceAccountName.orValue('').startsWith('cpushare')
    name: not-cpushare-itself
  name: quota.cpushare.io
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods/resize
    scope: Namespaced
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: cpushare
      namespace: cpushare-system
      path: /gate
  failurePolicy: Fail
  matchConditions:
  - expression: request.options.?fieldManager.orValue('') == 'cpushare'
    name: our-resize
  - expression: (object.spec.containers + object.spec.?initContainers.orValue([])).map(c,
      size(c.?resources.?requests.orValue({})) + size(c.?resources.?limits.orValue({})))
      != (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c,
      size(c.?resources.?requests.orValue({})) + size(c.?resources.?limits.orValue({})))
    name: gains-a-figure
  - expression: request.namespace != 'cpushare-system' || object.spec.?schedulerName.orValue('')
      == 'cpushare' || !object.spec.?serviceAccountName.orValue('').startsWith('cpushare')
    name: not-cpushare-itself
  name: defaults.cpushare.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods/resize
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 3
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: cpushare-leader-election
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: cpushare
        namespace: cpushare-system
    resourceRules:
    - apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - get
      - create
      - update
      namespaces:
      - cpushare-system
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: cpushare
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 850
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: cpushare
        namespace: cpushare-system
    resourceRules:
    - apiGroups:
      - '*'
      resources:
      - '*'
      verbs:
      - '*'
      namespaces:
      - '*'
      clusterScope: true
