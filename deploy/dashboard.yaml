# The Grafana dashboard in short: rows of panels, each with its queries by legend.
# deploy/render.py lays it out as chart/files/dashboard.json. `RATE` stands for Grafana's rate interval.
Now:
  - title: Leaders
    type: stat
    description: 1 in good health. At 0 no pod of cpushare's is scheduled. 0 is normal in a dry run.
    queries: {leaders: sum(cpushare_leader)}
  - title: Allocated
    type: stat
    unit: percentunit
    description: The part of allocatable CPU that pods hold.
    queries: {allocated: sum(cpushare_node_allocated_cpu_cores) / sum(cpushare_node_allocatable_cpu_cores)}
  - title: Cores short
    type: stat
    description: Lent plus waiting CPU, which is what you would have to add for every pod to run at its request.
    queries: {cores: sum(cpushare_namespace_lent_cpu_cores) + sum(cpushare_namespace_waiting_cpu_cores)}
  - title: Waiting pods
    type: stat
    queries: {pods: sum(cpushare_namespace_waiting_pods)}
  - title: Longest wait
    type: stat
    unit: s
    queries: {wait: max(cpushare_namespace_longest_wait_seconds)}
  - title: Version and model
    type: stat
    options: {textMode: name, graphMode: none}
    queries: {"{{version}} {{solver}} {{model}}": "count by (version, solver, model) (cpushare_build_info)"}

Nodes:
  - title: Cluster CPU, cores
    description: Requested is before any resize, so it rises above allocatable when the cluster is crowded.
    queries:
      requested: sum(cpushare_node_requested_cpu_cores)
      allocated: sum(cpushare_node_allocated_cpu_cores)
      allocatable: sum(cpushare_node_allocatable_cpu_cores)
  - title: Most crowded nodes
    unit: percentunit
    description: Requested over allocatable. Above 100%, pods run below their requests.
    queries:
      "{{node}}": topk(10, max by (node) (cpushare_node_requested_cpu_cores / cpushare_node_allocatable_cpu_cores))
  - title: Price of a core
    description: The utility that one more core would add to a node. A wide spread means uneven crowding.
    queries:
      highest: max(cpushare_node_price)
      median: quantile(0.5, cpushare_node_price)
      lowest: min(cpushare_node_price)
  - title: Utility
    queries: {all nodes: sum(cpushare_node_utility)}
  - title: For autoscalers
    description: Placeholders bring nodes for the queue. Held nodes are not consolidated.
    queries:
      placeholders: sum(cpushare_placeholder_pods)
      held nodes: sum(cpushare_held_nodes)

Namespaces:
  - title: Lent, cores
    description: How far running pods are below their requests.
    queries: {"{{namespace}}": 'topk(10, sum by (namespace) (cpushare_namespace_lent_cpu_cores{namespace=~"$namespace"}))'}
  - title: Borrowed, cores
    description: How far running pods are above their requests.
    queries: {"{{namespace}}": 'topk(10, sum by (namespace) (cpushare_namespace_borrowed_cpu_cores{namespace=~"$namespace"}))'}
  - title: Waiting, cores
    queries: {"{{namespace}}": 'topk(10, sum by (namespace) (cpushare_namespace_waiting_cpu_cores{namespace=~"$namespace"}))'}
  - title: Longest wait
    unit: s
    queries: {"{{namespace}}": 'topk(10, max by (namespace) (cpushare_namespace_longest_wait_seconds{namespace=~"$namespace"}))'}
  - title: Mean wait
    unit: s
    description: From creation to binding, of the pods that were bound.
    queries:
      "{{namespace}}": >-
        topk(10, sum by (namespace) (rate(cpushare_namespace_waited_seconds_total{namespace=~"$namespace"}[RATE]))
        / (sum by (namespace) (rate(cpushare_namespace_pods_bound_total[RATE])) > 0))
  - title: Pods started early, a minute
    description: No node would have held them with every pod at its full request.
    queries:
      "{{namespace}}": topk(10, 60 * sum by (namespace) (rate(cpushare_namespace_pods_started_early_total{namespace=~"$namespace"}[RATE])))

Scheduling:
  - title: Pods a second
    queries:
      bound: sum(rate(cpushare_pods_bound_total[RATE]))
      released: sum(rate(cpushare_releases_total{outcome="done"}[RATE]))
  - title: From creation to binding
    unit: s
    queries:
      median: histogram_quantile(0.5, sum by (le) (rate(cpushare_pod_wait_seconds_bucket[RATE])))
      p99: histogram_quantile(0.99, sum by (le) (rate(cpushare_pod_wait_seconds_bucket[RATE])))
  - title: Time to answer, p99
    unit: s
    description: bind includes the API server's time, and any wait for a neighbour to shrink.
    queries:
      "{{verb}}": histogram_quantile(0.99, sum by (le, verb) (rate(cpushare_request_duration_seconds_bucket[RATE])))
      policy tick: histogram_quantile(0.99, sum by (le) (rate(cpushare_tick_duration_seconds_bucket[RATE])))
  - title: Errors a second
    queries:
      "{{verb}}": sum by (verb) (rate(cpushare_request_errors_total[RATE]))
      bad annotations: sum(rate(cpushare_bad_annotations_total[RATE]))

Resizing:
  - title: Resizes a second
    queries: {"{{direction}}": "sum by (direction) (rate(cpushare_resizes_total[RATE]))"}
  - title: Resizes a second, by outcome
    description: A conflict is normal and retried. The kubelet answers deferred or infeasible after the write is done.
    queries:
      "{{outcome}}": sum by (outcome) (rate(cpushare_resizes_total[RATE]))
      "{{reason}}": sum by (reason) (rate(cpushare_resizes_stalled_total[RATE]))
  - title: Until the kubelet acknowledges, p99
    unit: s
    queries:
      "{{direction}}": histogram_quantile(0.99, sum by (le, direction) (rate(cpushare_resize_duration_seconds_bucket[RATE])))

Solver:
  - title: Time for a batch
    unit: s
    queries:
      median: histogram_quantile(0.5, sum by (le) (rate(cpushare_solve_duration_seconds_bucket[RATE])))
      p99: histogram_quantile(0.99, sum by (le) (rate(cpushare_solve_duration_seconds_bucket[RATE])))
  - title: Solves a second
    queries:
      "batches on {{device}}": sum by (device) (rate(cpushare_solves_total[RATE]))
      nodes: sum(rate(cpushare_solve_batch_nodes_sum[RATE]))
  - title: Gap to the dual bound, p99
    description: How much utility, for each unit of weight, the best possible shares could add at most.
    queries: {gap: "histogram_quantile(0.99, sum by (le) (rate(cpushare_solve_gap_bucket[RATE])))"}
  - title: Backstop and errors a second
    description: Nodes on which the classical method was needed, and on which it beat the network.
    queries:
      "backstop {{result}}": sum by (result) (rate(cpushare_solver_backstop_total[RATE]))
      "{{kind}} errors": sum by (kind) (rate(cpushare_solver_errors_total[RATE]))

Process:
  - title: Cache age
    unit: s
    description: Up to 30 s is normal on a quiet cluster.
    queries: {"{{resource}}": max by (resource) (cpushare_cache_age_seconds)}
  - title: CPU, cores
    queries: {"{{instance}}": "rate(process_cpu_seconds_total[RATE]) and on (job, instance) cpushare_build_info"}
  - title: Memory
    unit: bytes
    queries: {"{{instance}}": "process_resident_memory_bytes and on (job, instance) cpushare_build_info"}
  - title: Pods with measured use
    description: 0 on a cluster without metrics.k8s.io, where cpushare works from requests.
    queries: {pods: sum(cpushare_measured_pods)}
