# A Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: cpushare
    rules:
      - alert: CpushareNoLeader
        expr: absent(cpushare_leader == 1) unless on () cpushare_dry_run == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of cpushare leads, or none is scraped. Its pods are not being scheduled or resized.
          description: >-
            Run `kubectl get pods -A -l app.kubernetes.io/name=cpushare` and read both containers' logs.
            A replica that is Pending evicts nobody, so free some CPU for it or add a node.
            If the pods are healthy, check who holds the Leases cpushare and cpushare-scheduler, and that
            Prometheus reaches port 9090. To take cpushare out, `helm uninstall` restores every request.

      - alert: CpushareCacheStale
        expr: max by (resource) (cpushare_cache_age_seconds and on (job, instance) cpushare_leader == 1) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The leader has had no news of {{ $labels.resource }} for {{ $value | humanizeDuration }}.
          description: >-
            Check the API server's health, and the leader's log for failed watches. If the API server is
            well, delete the leading pod, so that the standby takes over.

      - alert: CpushareSolverFailing
        expr: sum(increase(cpushare_solver_errors_total{kind="solve"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The solver keeps failing, so price search answers in its place.
          description: >-
            Read the error in the leader's log. Upgrade the release with `--set 'extraArgs={--solver=price}'`
            to use the classical method alone.

      - alert: CpushareDeviceFailing
        expr: sum(increase(cpushare_solver_errors_total{kind="device"}[15m])) > 0 or max(cpushare_gpu_failing) > 0
        labels: {severity: warning}
        annotations:
          summary: A GPU is missing, has failed or gave a wrong answer. The CPU gives the shares, which are still right.
          description: >-
            Read the error in the replica's log and check its node's driver. Delete the pod to try the
            device again, or upgrade the release with `--set gpu.enabled=false`.

      - alert: CpushareResizesFailing
        expr: |
          sum by (outcome) (rate(cpushare_resizes_total{outcome=~"refused|throttled|unknown"}[10m]))
            / on () group_left sum(rate(cpushare_resizes_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of resizes end as {{ $labels.outcome }}.'
          description: >-
            Look for "write failed" in the leader's log. For refused, raise the ResourceQuota that it names,
            or exempt pods/resize from the admission policy. For throttled or unknown, give cpushare a larger
            share of the API server with a FlowSchema, or lower its write budget.

      - alert: CpushareRequestsNotReturning
        # A refused grow is tried again at least every 2 minutes.
        expr: sum(increase(cpushare_resizes_total{direction="grow",outcome="refused"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shrunken pod is being refused its request.
          description: >-
            Run `kubectl get events --all-namespaces --field-selector reason=ResizeRefused`. Each names the
            ResourceQuota, LimitRange or admission policy that must give way.

      - alert: CpushareResizesSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(cpushare_resize_duration_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of resizes take over {{ $value | humanizeDuration }}, and new pods wait for them.
          description: >-
            Find the nodes whose pods show the condition PodResizePending or PodResizeInProgress, and read
            their kubelets' logs. Reserve CPU for a kubelet that is starved.

      - alert: CpushareExtenderSlow
        expr: |
          histogram_quantile(0.99, sum by (le, verb) (
            rate(cpushare_request_duration_seconds_bucket{verb=~"filter|prioritize|gate"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest {{ $labels.verb }} calls take {{ $value | humanizeDuration }}, which limits the pod rate.
          description: >-
            Raise the chart's `resources.requests.cpu`, and remove any CPU limit from the cpushare container.

      - alert: CpusharePodsWaiting
        expr: max by (namespace) (cpushare_namespace_longest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod in {{ $labels.namespace }} has waited {{ $value | humanizeDuration }} for a node.
          description: >-
            Run `cpushare explain pod/NAME` on the oldest Pending pod. It names what the pod waits for, such
            as its turn, a quota, or a node that its selectors allow.

      - alert: CpushareAutoscalersUninformed
        expr: sum(increase(cpushare_autoscaler_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: cpushare cannot tell node autoscalers what the cluster needs.
          description: >-
            The leader's log has the refusal. Usually a quota or an admission policy forbids placeholder pods
            in cpushare's namespace, or the annotation `karpenter.sh/do-not-disrupt`.

      - alert: CpushareClusterShort
        expr: |
          (sum(cpushare_namespace_lent_cpu_cores) + sum(cpushare_namespace_waiting_cpu_cores))
            / sum(cpushare_node_allocatable_cpu_cores) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: For an hour, unmet demand has been over half of the cluster's CPU. It is now {{ $value | humanizePercentage }}.
          description: >-
            Add nodes if the present ones are busy. If they are idle, pods ask for more than they use:
            lower their requests, or their `cpushare.io/alpha`.

      - alert: CpushareBadAnnotations
        expr: sum(increase(cpushare_bad_annotations_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Some pods have a cpushare.io annotation that cannot be read, and so are never resized.
          description: >-
            Run `kubectl get events -A --field-selector source=cpushare,type=Warning`. Each Event names the
            annotation and the remedy.
