# Written by deploy/render.py from deploy/chart. Do not edit.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: cpushare-restore
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
value: 1000000000
preemptionPolicy: Never
description: For cpushare's own pods, which go first when there is room, and evict
  nobody.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cpushare-restore
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cpushare-restore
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
kind: ClusterRoleBinding
metadata:
  name: cpushare-restore
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cpushare-restore
subjects:
- kind: ServiceAccount
  name: cpushare-restore
  namespace: cpushare-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cpushare-restore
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
  name: cpushare-restore
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cpushare-restore
subjects:
- kind: ServiceAccount
  name: cpushare-restore
  namespace: cpushare-system
---
apiVersion: batch/v1
kind: Job
metadata:
  name: cpushare-restore
  namespace: cpushare-system
  labels:
    app.kubernetes.io/instance: cpushare
    app.kubernetes.io/name: cpushare
    app.kubernetes.io/version: 0.1.0
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cpushare
        app.kubernetes.io/instance: cpushare
        app.kubernetes.io/version: 0.1.0
        sidecar.istio.io/inject: 'false'
    spec:
      serviceAccountName: cpushare-restore
      priorityClassName: cpushare-restore
      restartPolicy: Never
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: restore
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
        - restore
        - --force
        - --namespace=cpushare-system
        - --wait=0
        resources:
          requests:
            memory: 128Mi
