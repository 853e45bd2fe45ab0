# Written by deploy/render.py from deploy/chart. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: cpushare-system
---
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
  replicas: 1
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
      containers:
      - name: cpushare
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
        - --dry-run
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
      volumes:
      - name: config
        downwardAPI:
          items:
          - path: cpushare.yaml
            fieldRef:
              fieldPath: metadata.annotations['cpushare.io/cpushare.yaml']
      - name: tmp
        emptyDir: {}
