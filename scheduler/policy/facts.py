"""What the policy is told, and what it asks for in return.

CPU is in whole millicores, and memory in any one unit. The caller chooses the ids. Ids of nodes, namespaces
and node sets are small and dense; ids of pods and jobs are any integers, and a pod's is never used again.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scheduler.policy.records import dtype_of

NO_NODE = -1
ANYWHERE = 0  # the node set of a pod that every node accepts
UNKNOWN_SIZE = 2**31  # the `min_pods` of a member whose PodGroup does not exist


class Allowed(IntEnum):
    """The rows of an allowance, which has a column for each node. Those that it lacks are zero."""

    NOW = 0  # how many like members the node takes
    WHEN_EMPTY = 1
    DOMAIN = 2  # the first node of its topology domain, which members may have to share
    APART = 3  # 1 + the first node of a domain that takes only so many of them
    IN_EACH = 4  # that number
    PARTS = 5  # and on: for each scarce resource, the part that one takes of what is free, now and when empty


WHOLE = 2**30  # such a part, if it takes all
MOST_RESOURCES = 8  # at a time; further ones are counted among like members only


class Pod(NamedTuple):
    """A pod that has not ended, as the API server shows it. CPU figures are the whole pod's.

    Fixed load has floor = ceiling = request = spec.
    """

    id: int
    version: int  # resourceVersion; a fact older than the last one is ignored
    request: int  # before any resize of ours
    floor: int
    ceiling: int
    spec: int  # what the spec asks for now
    held: int  # the largest of spec, allocated and actual, without an infeasible spec
    actual: int  # what the status shows; the spec until there is a status
    node: int = NO_NODE
    managed: bool = True  # it opted in, so we queue and bind it
    unresizable: int = 0  # the part of every figure that never moves: sidecars, overhead, tiny containers
    memory: int = 0
    namespace: int = 0
    job: int = 0
    job_weight: float = 0.0  # 0 if it states none; a job has the mean of those stated, or 1
    min_pods: int = 1  # above 1, it is a member of its job's gang, of which so many must start together
    allowance: int = 0  # for a member: an id that says how many like it each node takes; 0 for any number
    follows: bool = False  # for a member: kube-scheduler finds it no node until another member is bound
    leads: int = 0  # for a member: a bit for each affinity term of its gang that is about it
    joins: int = 0  # and the bit of a term of its own, whose topology domains are in its allowance
    curve: int = 0  # an id from allocator.curves
    shape: float = 0.05
    priority: int = 0
    never_preempts: bool = False
    node_set: int = ANYWHERE  # where it may run
    created: float = 0.0
    gated: bool = False  # by our gate
    gated_elsewhere: bool = False
    deleting: bool = False
    unvetted: bool = False  # kube-scheduler must say where it may run, before room is made for it
    solitary: bool = False  # bound, it may shut its node to others, by a device, a port or anti-affinity
    nominated: int = NO_NODE  # where kube-scheduler has preempted for it
    unschedulable: bool = False  # its scheduler's last verdict
    kubelet: int = 0  # a Kubelet
    long_running: bool = False  # it never ends by itself (restartPolicy Always), so no pod waits for it to
    counts_in_quota: bool = True  # a ResourceQuota stops counting a pod whose grace period has run out
    waits_for_quota: bool = True  # else it starts whatever the quota has left
    replica: bool = False  # of cpushare itself: another scheduler binds it, and we make room for it


POD = dtype_of(Pod)


def as_facts(pods: Iterable[Pod]) -> np.ndarray:
    return np.array(list(pods), dtype=POD)


class Kubelet(IntEnum):
    """How far the kubelet has come with a bound pod's spec."""

    ACKNOWLEDGED = 0  # generation observed, both status figures equal the spec, no resize condition
    WORKING = 1  # also a pod that has not started yet
    DEFERRED = 2
    INFEASIBLE = 3


class Outcome(IntEnum):
    """How a write of ours ended."""

    DONE = 0
    CONFLICT = 1  # not applied: the pod had changed, so try again on fresher facts
    REFUSED = 2  # not applied: any other 4xx
    THROTTLED = 3  # not applied: 429
    UNKNOWN = 4  # a time-out or a 5xx: it may still be applied


class Cause(IntEnum):
    """Why a share changes."""

    CONTENTION = 0  # other pods need the CPU more
    ROOM = 1  # CPU is free again
    EXCESS = 2  # the node is over its allocatable CPU
    RECLAIM = 3  # a pod of another scheduler waits for CPU that was handed out above requests
    REVERT = 4  # the kubelet deferred or refused the last resize


class Releases(NamedTuple):
    """Unbound pods to hand to kube-scheduler: set the share, then remove our gate or wake the pod.

    A pod with NO_NODE has no room kept for it. It is let out for kube-scheduler to vet, or so that
    autoscalers and preemption see it.
    """

    pod: np.ndarray
    share: np.ndarray
    node: np.ndarray


class Resizes(NamedTuple):
    pod: np.ndarray
    share: np.ndarray
    cause: np.ndarray


class Reservation(IntEnum):
    GRANTED = 0  # bind now; also the answer for a pod that is already on that node
    WAIT = 1  # for room, or for the rest of its gang: ask again after the next tick
    DENIED = 2
