"""A pod as the policy is told of it."""

import math
from typing import NamedTuple

from scheduler.kube.records import Pod
from scheduler.pods import footprint
from scheduler.pods.footprint import Standing
from scheduler.pods.quota import Quota
from scheduler.pods.reading import Reading
from scheduler.pods.sizing import fixed
from scheduler.policy import facts
from scheduler.producers import Producer
from scheduler.support import names

NO_CURVE = (0, 0.05)


class Numbers(NamedTuple):
    """The ids by which the policy knows a pod and what it refers to."""

    pod: int
    node: int
    namespace: int
    node_set: int
    nominated: int


def fact_of(
    pod: Pod,
    standing: Standing,
    reading: Reading | None,
    *,
    ids: Numbers,
    curve: tuple[int, float],
    created: float,
    owns_pods: bool,
    quota: Quota | None,
    counts_in_quota: bool,
    unvetted: bool,
    solitary: bool,
) -> facts.Pod:
    """`reading` is None for a pod of another scheduler."""
    metadata, spec = pod.metadata, pod.spec
    sizing = reading.sizing if reading else fixed(standing.spec)
    gated = bool(spec.scheduling_gates) and any(gate.name == names.GATE for gate in spec.scheduling_gates)
    verdict = None if spec.node_name else pod.condition("PodScheduled")
    parked = reading is not None and reading.parked
    if parked:  # it is planned at its request, and its release raises it
        standing = Standing(sizing.request, sizing.request, sizing.request, standing.kubelet)
    return facts.Pod(
        id=ids.pod,
        version=int(metadata.resource_version),
        request=sizing.request,
        floor=sizing.floor,
        ceiling=sizing.ceiling,
        spec=standing.spec,
        held=standing.held,
        actual=standing.actual,
        node=ids.node,
        managed=reading is not None,
        unresizable=sizing.unresizable,
        memory=footprint.memory(pod),
        namespace=ids.namespace,
        job=hash((metadata.namespace, *job_of(pod, owns_pods, reading.producer))) if reading else 0,
        job_weight=reading.annotations.weight if reading else 0.0,
        curve=curve[0],
        shape=curve[1],
        priority=spec.priority,
        never_preempts=spec.preemption_policy == "Never",
        node_set=ids.node_set,
        created=float(math.floor(created)),  # so that the queue can treat a job's pods of one second as one
        gated=gated,
        gated_elsewhere=len(spec.scheduling_gates) > gated,
        deleting=metadata.deletion_timestamp is not None,
        unvetted=unvetted,
        solitary=solitary,
        nominated=ids.nominated,
        unschedulable=verdict is not None and verdict.reason == "Unschedulable",
        kubelet=standing.kubelet,
        long_running=spec.restart_policy == "Always",
        counts_in_quota=counts_in_quota,
        # A quota does not affect the pods that were admitted before it.
        waits_for_quota=parked or quota is None or quota.came_before(pod),
    )


def job_of(pod: Pod, owns_pods: bool, producer: Producer) -> tuple[str, ...]:
    """What tells its job from the namespace's others: a kind and a name, or else only a UID."""
    metadata, owner = pod.metadata, pod.controller
    if name := metadata.annotations.get(names.JOB):
        return names.JOB, name
    if run := producer.job_of(metadata.labels):
        return run
    leads = owns_pods or producer.leads(metadata.labels)  # it joins the job of its own pods
    return (owner.uid if owner and not leads else metadata.uid,)
