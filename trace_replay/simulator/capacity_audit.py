"""The simulator's own check that no node is ever over capacity."""

import numpy as np

from allocator.compiled import kernel
from trace_replay.workload import Ints, Scenario

NODE, CPU, MEMORY = range(3)  # what a pod has taken; a node's free CPU and memory are in the same columns
SLOTS = 0


class CapacityAudit:
    """Counts the writes that leave a node over its CPU, memory or pod limit, by a ledger of its own."""

    def __init__(self, scenario: Scenario) -> None:
        nodes = scenario.nodes
        self.violations = self.pods = 0
        self._free = np.stack([nodes.pods, nodes.cpu, nodes.memory], axis=1).astype(np.int64)
        self._taken = np.zeros((len(scenario.workload.pod_duration), 3), np.int64)

    def add(self, pod: Ints, node: Ints, cpu: Ints, memory: Ints) -> None:
        self.pods += len(pod)
        self.violations += _add(self._free, self._taken, pod, node, cpu, memory)

    def remove(self, pod: Ints) -> None:
        self.pods -= len(pod)
        _remove(self._free, self._taken, pod)

    def hold(self, pod: Ints, cpu: Ints, check: bool = False) -> None:
        self.violations += check * _hold(self._free, self._taken, pod, cpu)


@kernel
def _add(free: Ints, taken: Ints, pods: Ints, nodes: Ints, cpu: Ints, memory: Ints) -> int:
    violations = 0
    for i, pod in enumerate(pods):
        taken[pod, NODE], taken[pod, CPU], taken[pod, MEMORY], left = (
            nodes[i],
            cpu[i],
            memory[i],
            free[nodes[i]],
        )
        left[SLOTS], left[CPU], left[MEMORY] = left[SLOTS] - 1, left[CPU] - cpu[i], left[MEMORY] - memory[i]
        violations += min(left[SLOTS], left[CPU], left[MEMORY]) < 0
    return violations


@kernel
def _remove(free: Ints, taken: Ints, pods: Ints) -> None:
    for pod in pods:
        left = free[taken[pod, NODE]]
        left[SLOTS] += 1
        left[CPU] += taken[pod, CPU]
        left[MEMORY] += taken[pod, MEMORY]


@kernel
def _hold(free: Ints, taken: Ints, pods: Ints, cpu: Ints) -> int:
    violations = 0
    for i, pod in enumerate(pods):
        node, growth, taken[pod, CPU] = taken[pod, NODE], cpu[i] - taken[pod, CPU], cpu[i]
        free[node, CPU] -= growth
        violations += growth > 0 and free[node, CPU] < 0
    return violations
