"""The series of nodes and namespaces. There can be 25,000, so they are written as text, in slices."""

import math
from collections.abc import Iterator

import numpy as np

from scheduler.cluster.cluster import Cluster
from scheduler.metrics import Starts
from scheduler.policy import Policy

SLICE = 500


def gauge_text(cluster: Cluster, policy: Policy, starts: Starts, only: str | None) -> Iterator[str]:
    """Takes its figures at once, and formats them as the caller goes along. `only`: the namespace to show."""
    nodes, tenants = policy.describe_nodes(), policy.describe_namespaces()
    # Names are DNS labels, which need no escaping.
    node_names = [cluster.nodes.ids.keys.get(node, "") for node in nodes.node.tolist()]
    ours = [
        (name, number) for name, number in cluster.namespaces.ids.of.items() if cluster.pods.managed[number]
    ]
    ours = [(name, number) for name, number in ours if number < len(tenants.lent)]
    names, rows = [name for name, _ in ours], [number for _, number in ours]
    longest = np.maximum(0, cluster.clock.now() - tenants.oldest_created[rows]) / cluster.clock.scale
    by_node = [
        ("allocatable_cpu_cores", "The node's allocatable CPU.", nodes.allocatable / 1000),
        ("requested_cpu_cores", "What its pods asked for before any resize.", nodes.requested / 1000),
        ("allocated_cpu_cores", "What its pods hold now.", nodes.committed / 1000),
        ("price", "The utility that one more core would add.", nodes.price * 1000),
        ("utility", "The weighted utility of its last solution.", nodes.utility),
    ]
    by_namespace = [
        ("lent_cpu_cores", "How far running pods are below their requests.", tenants.lent[rows] / 1000),
        ("borrowed_cpu_cores", "How far they are above them.", tenants.borrowed[rows] / 1000),
        ("waiting_cpu_cores", "The requests of pods that wait for a node.", tenants.waiting[rows] / 1000),
        ("waiting_pods", "Pods that wait for a node.", tenants.waiting_pods[rows]),
        ("longest_wait_seconds", "The age of the oldest of them.", longest),
    ]
    # A counter that first shows above zero has no rate for those pods.
    counted, (bound, waited, early) = starts.columns(names + cluster.namespaces.enabled())
    counters = [
        ("pods_bound_total", "Pods bound.", bound),
        ("waited_seconds_total", "How long those waited.", waited),
        ("pods_started_early_total", "Those that no node would have held at full requests.", early),
    ]
    tables = (
        ("node", node_names, by_node),
        ("namespace", names, by_namespace),
        ("namespace", counted, counters),
    )
    for label, keys, families in tables:
        if only is not None and label == "namespace":
            keys = [key if key == only else "" for key in keys]
        for suffix, meaning, values in families:
            name = f"cpushare_{label}_{suffix}"
            kind = "counter" if families is counters else "gauge"
            yield f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"
            for start in range(0, len(keys), SLICE):
                pairs = zip(keys[start : start + SLICE], values[start : start + SLICE].tolist(), strict=True)
                # One NaN, as the utility of a node that was never solved, would spoil every sum.
                known = [(key, value) for key, value in pairs if key and math.isfinite(value)]
                yield "".join([f'{name}{{{label}="{key}"}} {value:.12g}\n' for key, value in known])
