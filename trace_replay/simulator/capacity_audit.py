"""The simulator's own check that no node is ever over capacity."""

import numpy as np

from trace_replay.workload import Ints, Scenario


class CapacityAudit:
    """Counts the writes that leave a node over its CPU, memory or pod limit, by a ledger of its own."""

    def __init__(self, scenario: Scenario) -> None:
        nodes, pods = scenario.nodes, len(scenario.workload.pod_duration)
        self.violations = 0
        self._free = np.stack([nodes.cpu, nodes.memory, nodes.pods]).astype(np.int64)
        self._node, self._cpu, self._memory = np.zeros((3, pods), np.int64)
        self._pods = 0

    def pods(self) -> int:
        return self._pods

    def add(self, pod: Ints, node: Ints, cpu: Ints, memory: Ints) -> None:
        self._node[pod], self._cpu[pod], self._memory[pod] = node, cpu, memory
        self._count(pod, 1)
        self.violations += int((self._free[:, node] < 0).any(axis=0).sum())

    def remove(self, pod: Ints) -> None:
        self._count(pod, -1)

    def hold(self, pod: Ints, cpu: Ints, check: bool = False) -> None:
        distinct = np.unique(pod)
        before = self._cpu[distinct]
        self._cpu[pod] = cpu
        node, growth = self._node[distinct], self._cpu[distinct] - before
        np.subtract.at(self._free[0], node, growth)
        if check:
            self.violations += int((self._free[0, node[growth > 0]] < 0).sum())

    def _count(self, pod: Ints, sign: int) -> None:
        self._pods += sign * len(pod)
        cpu, memory, slots = self._free
        np.subtract.at(cpu, self._node[pod], sign * self._cpu[pod])
        np.subtract.at(memory, self._node[pod], sign * self._memory[pod])
        np.subtract.at(slots, self._node[pod], sign)
