# Pods shaped like two steps of an Argo Workflow that sets `spec.schedulerName: cpushare`.
# `main` shrinks, and Argo's own `wait` container keeps its request.
# A real Workflow owns its pods, which makes them one job; here an annotation does that.
apiVersion: v1
kind: Pod
metadata:
  name: render-frame-1
  labels: {workflows.argoproj.io/workflow: render}
  annotations: {cpushare.io/job: render}
spec:
  schedulerName: cpushare
  restartPolicy: Never
  initContainers:
    - name: init
      image: busybox:1.37
      command: ["true"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
  containers:
    - name: wait
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
    - name: main
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 256Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: render-frame-2
  labels: {workflows.argoproj.io/workflow: render}
  annotations: {cpushare.io/job: render}
spec:
  schedulerName: cpushare
  restartPolicy: Never
  initContainers:
    - name: init
      image: busybox:1.37
      command: ["true"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
  containers:
    - name: wait
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
    - name: main
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 256Mi}
