# CI runners with a Docker daemon as a native sidecar. The runner shrinks, and the sidecar keeps its request.
apiVersion: batch/v1
kind: Job
metadata:
  name: runners
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: cpushare
      restartPolicy: Never
      initContainers:
        - name: dind
          image: busybox:1.37
          command: [sleep, "3600"]
          restartPolicy: Always
          resources:
            requests: {cpu: 250m, memory: 256Mi}
      containers:
        - name: runner
          image: busybox:1.37
          command: [timeout, "600", sh, -c, "while :; do :; done"]
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {cpu: "4", memory: 512Mi}
