# A service with the proxy that Istio injects. cpushare schedules it, and both containers keep their requests.
# With the annotation `cpushare.io/alpha` on the template, `web` would shrink; the proxy never does.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: cpushare
      containers:
        - name: web
          image: busybox:1.37
          command: [httpd, -f, -p, "8080"]
          resources:
            requests: {cpu: 500m, memory: 128Mi}
        - name: istio-proxy
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
