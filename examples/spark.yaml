# Pods shaped like those of `spark-submit --conf spark.kubernetes.scheduler.name=cpushare`.
# The driver keeps its request, and the executors shrink when the node is crowded.
# A real driver owns its executors, which makes them one job; here an annotation does that.
apiVersion: v1
kind: Pod
metadata:
  name: etl-driver
  labels: {spark-role: driver}
  annotations: {cpushare.io/job: etl}
spec:
  schedulerName: cpushare
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-driver
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: {cpu: "1", memory: 1408Mi}
        limits: {memory: 1408Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: etl-exec-1
  labels: {spark-role: executor}
  annotations: {cpushare.io/job: etl}
spec:
  schedulerName: cpushare
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-executor
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 1408Mi}
        limits: {memory: 1408Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: etl-exec-2
  labels: {spark-role: executor}
  annotations: {cpushare.io/job: etl}
spec:
  schedulerName: cpushare
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-executor
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 1408Mi}
        limits: {memory: 1408Mi}
