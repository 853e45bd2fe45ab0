"""What nodes do with the pods bound to them. The simulator and the virtual kubelet share this model.

A node divides its cores as Linux does: in proportion to the share that each pod's status shows, with no
core idle while a pod could use it, and no pod above its limit or its demand. Its kubelet admits a pod or
a resize only if it fits. CPU is in millicores, memory in MiB and time in seconds.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trace_replay.simulator import node_kernels as k
from trace_replay.workload import Floats, Ints, Nodes

MEASURE_EVERY = 15.0  # metrics-server's resolution
SHORTEST_MEASUREMENT = 10.0  # it reports nothing on a container that is younger
BACK_TO_BACK = 3.6  # mean resize latencies between a kubelet's answers on one pod: 2 s as measured


@dataclass(frozen=True)
class Latencies:
    """A kubelet's mean delays. Each pod has its own, drawn evenly from mean · (1 ± spread) by its id.

    The defaults were measured on kubelet 1.34 with containerd and the image present.
    """

    start: float = 0.76  # from the binding until the containers run
    start_spread: float = 0.4
    resize: float = 0.56  # from the write until the status shows it
    resize_spread: float = 0.82

    def start_of(self, pods: ArrayLike) -> Floats:
        return self.start * (1 + self.start_spread * _draw(pods, salt=1))

    def resize_of(self, pods: ArrayLike) -> Floats:
        return self.resize * (1 + self.resize_spread * _draw(pods, salt=2))


def _draw(pods: ArrayLike, salt: int) -> Floats:
    return k.draw(np.array(pods, np.int64, ndmin=1), salt)


class Admission(IntEnum):
    """A kubelet's answer to a binding. The name of a refusal is the failed pod's status.reason."""

    Admitted = k.ADMITTED
    OutOfcpu = k.OUT_OF_CPU
    OutOfmemory = k.OUT_OF_MEMORY
    OutOfpods = k.OUT_OF_PODS


class Reports(NamedTuple):
    """Changes of status, each pod's in order of time. A pod's first report says that it has started."""

    pod: Ints
    node: Ints
    time: Floats
    ended: NDArray[np.bool_]
    kubelet: Ints  # a scheduler.policy.facts.Kubelet
    allocated: Ints
    actual: Ints


class NodeModel:
    """All nodes of a cluster. Each method takes arrays, or scalars for one pod.

    Pod ids are any integers below 2**53. Time must not run backwards, and `advance(now)` comes before
    any other call at that time.
    """

    def __init__(self, nodes: Nodes, latencies: Latencies) -> None:
        self.latencies = latencies
        self._nodes = np.zeros((len(nodes.cpu), k.DEFERRALS + 1))
        self._nodes[:, [k.CPU, k.RAM, k.SLOTS]] = np.stack([nodes.cpu, nodes.memory, nodes.pods], axis=1)
        self._nodes[:, k.NEXT] = k.NEVER
        self._counts = np.zeros(len(nodes.cpu), np.int64)
        self._tables = np.zeros((len(nodes.cpu), k.ROWS, 0))
        self._reports = np.empty((0, len(Reports._fields)))
        self._measured_at = -np.inf
        self._pods = 0  # at least as many as there are

    def next_event(self) -> float:
        """When `advance` will next have something to do; infinite if never."""
        soonest = k.next_event(self._nodes)
        return soonest if soonest < k.ENDLESS / 2 else np.inf

    def bind(
        self,
        pod: ArrayLike,
        node: ArrayLike,
        now: float,
        *,
        share: ArrayLike,
        memory: ArrayLike,
        duration: ArrayLike,
        demand: ArrayLike,
        limit: ArrayLike = np.inf,
        head_start: Floats | float = 0.0,
    ) -> Ints:
        """Hand pods to their kubelets, and return an `Admission` for each.

        `duration` is the run time when `demand` is met, and may be infinite. `head_start` is how long
        before `now` the binding was really made.
        """
        where = np.array(node, np.int64, ndmin=1)
        pods = np.zeros((k.ROWS, len(where)))
        pods[k.ID], pods[k.MEMORY], pods[k.DEMAND] = pod, memory, demand
        pods[k.SPEC], pods[k.LIMIT], pods[k.WORK] = share, limit, duration
        pods[k.START] = self.latencies.start_of(pod) - head_start
        self._make_room(k.prepare(pods, where, self._counts, float(now)))
        admissions = np.zeros(len(where), np.int64)
        k.admit(self._tables, self._counts, self._nodes, where, pods, admissions)
        self._pods += len(where)
        return admissions

    def resize(
        self, pod: ArrayLike, node: ArrayLike, now: float, *, share: ArrayLike, limit: ArrayLike = np.inf
    ) -> None:
        """Tell kubelets of new specs. Each answers in a later report; a pod that has ended is ignored."""
        where = np.array(node, np.int64, ndmin=1)
        orders = np.empty((5, len(where)))
        orders[0], orders[1], orders[2] = pod, share, np.minimum(limit, k.NEVER)
        orders[3], orders[4] = self.latencies.resize_of(pod), BACK_TO_BACK * self.latencies.resize
        k.resize(self._tables, self._counts, self._nodes, where, orders, float(now))

    def kill(self, pod: int, node: int, now: float) -> None:
        """End a pod at once. The next `advance` reports it."""
        table = self._tables[node, :, : self._counts[node]]
        table[k.WORK, table[k.ID] == pod] = 0
        self._nodes[node, k.NEXT] = min(self._nodes[node, k.NEXT], now)

    def advance(self, now: float) -> Reports:
        """Run all nodes up to `now`."""
        if k.REPORTS_PER_POD * self._pods > len(self._reports):
            self._pods = int(self._counts.sum())
            if (most := 2 * k.REPORTS_PER_POD * self._pods) > len(self._reports):
                self._reports = np.empty((2 * most, len(Reports._fields)))
        latency = float(self.latencies.resize)
        rows = self._reports[
            : k.advance(self._tables, self._counts, self._nodes, float(now), latency, self._reports)
        ]
        whole = rows.T.astype(np.int64, order="C")
        return Reports(whole[0], whole[1], rows[:, 2].copy(), whole[3] > 0, whole[4], whole[5], whole[6])

    def used(self, now: float) -> float:
        """The millicore-seconds that all pods have used so far."""
        return k.total_used(self._nodes, float(now))

    def measure(self, now: float) -> tuple[Ints, Floats]:
        """Pods and their mean use since the last call, as metrics-server gives them.

        Call it every MEASURE_EVERY seconds. Pods that have only just started are left out.
        """
        since, self._measured_at = self._measured_at, float(now)
        return k.measure(self._tables, self._counts, self._nodes, since, SHORTEST_MEASUREMENT, float(now))

    def _make_room(self, slots: int) -> None:
        short = slots - self._tables.shape[2]
        if short > 0:
            self._tables = np.pad(self._tables, ((0, 0), (0, 0), (0, short + slots // 2)))
