# Three pods that ask for 2 cores each. On a 4-core node all three run, each at a share that follows its
# curve and weight. Delete one, and the others get their requests back.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  schedulerName: cpushare # all that is needed
  restartPolicy: Never
  containers:
    - name: work
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 64Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
  annotations:
    cpushare.io/weight: "2"
    cpushare.io/alpha: "0.5" # never below 1 core
spec:
  schedulerName: cpushare
  restartPolicy: Never
  containers:
    - name: work
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 64Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: half-serial
  annotations:
    cpushare.io/utility: amdahl
    cpushare.io/shape: "0.5" # half of its work runs in parallel
spec:
  schedulerName: cpushare
  restartPolicy: Never
  containers:
    - name: work
      image: busybox:1.37
      command: [sh, -c, "while :; do :; done"]
      resources:
        requests: {cpu: "2", memory: 64Mi}
