"""Keeps each ResourceQuota able to hold its running pods' original requests.

The webhook refuses a pod that fits a quota only because others are shrunken. One that came in while the
webhook was away is parked: its request is lowered until the quota has room for it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.pods.fixed_load import kueue_would_delete
from scheduler.policy.facts import NO_NODE
from scheduler.support.tasks import give_way

PAUSE_SECONDS = 0.5


async def keep_quotas(cluster: Cluster, park: Callable[[Entry], None], on_news: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(PAUSE_SECONDS)
        if cluster.pods.stop_counting_the_overdue():
            on_news()
        for namespace in list(cluster.pods.changed_namespaces):
            before = cluster.namespaces.tenancy(namespace)
            for entry in surplus(cluster, namespace):
                park(entry)
            if cluster.namespaces.tenancy(namespace) is not before:
                on_news()
            if before.quota:
                await give_way()


def surplus(cluster: Cluster, namespace: str) -> list[Entry]:
    """The waiting pods to park. Also notes whether the namespace is overdrawn without them."""
    cluster.pods.changed_namespaces.discard(namespace)
    tenancy = cluster.namespaces.tenancy(namespace)
    left, waiting, found = tenancy.most_cpu, [], []
    if left is not None:
        for entry in cluster.pods.by_name.get(namespace, {}).values():
            fact = entry.fact
            if fact.node == NO_NODE and fact.managed and fact.waits_for_quota:
                waiting.append(entry)
            elif fact.counts_in_quota:
                left -= fact.request
    if tenancy.overdrawn != (overdrawn := left is not None and left < 0):
        cluster.change_tenancy(namespace, replace(tenancy, overdrawn=overdrawn))
    if left is None or sum(entry.fact.request for entry in waiting) <= left:
        return []
    for entry in sorted(waiting, key=lambda entry: entry.created):
        assert entry.reading
        if entry.fact.request <= left:
            left -= entry.fact.request
        elif entry.reading.sizing.parts and not (entry.reading.parked or kueue_would_delete(entry.pod)):
            view = cluster.policy.describe_pod(entry.fact.id)
            if view and view.node == NO_NODE:  # else the policy has given it the turn of an older one
                found.append(entry)
    return found
