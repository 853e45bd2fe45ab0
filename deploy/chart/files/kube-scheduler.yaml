# Written by deploy/render.py from scheduler/manifests/kube-scheduler.yaml. Do not edit.
# The kube-scheduler that runs beside cpushare. Set leaderElection.resourceNamespace to cpushare's namespace.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: cpushare-scheduler
  resourceNamespace: kube-system
  leaseDuration: 10s
  renewDeadline: 8s
  retryPeriod: 1s
clientConnection:
  qps: 500
  burst: 1000
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 1
# So that the node where room was made is among those offered.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: cpushare
    plugins:
      # This moves the check of resources behind all other filters. A node that is then said to be short of
      # CPU would take the pod if it had room.
      multiPoint:
        disabled:
          - name: NodeResourcesFit
        enabled:
          - name: NodeResourcesFit
      # These two rank nodes by requests, which on a crowded node are cpushare's own output.
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
      preScore:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    # Below the weights of affinity, topology spread and taints, so that a stated preference wins.
    weight: 1
    nodeCacheCapable: true
    # Were it ignorable, a refused bind would go on to the default binder.
    ignorable: false
    # bind may wait for a neighbour's shrink, or for the rest of a gang.
    httpTimeout: 5m
