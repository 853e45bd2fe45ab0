"""What measured use changes in a crowded node's problem: its capacity, or else its idle pods' ceilings."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.state.rows import NodeRow, PodRow, Tables
from scheduler.policy.state.totals import is_crowded


@kernel
def heed_use(
    t: Tables,
    nodes: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    columns: np.ndarray,
    capacity: np.ndarray,
) -> None:
    """Busy cores are divided in proportion to shares, and none idles.

    A heavy pod's share stops at its ceiling, so it gets more of the cores only if the light pods' shares are
    lower. CPU is held back from them then, and what an idle pod gave up would only go to them again.
    """
    request, floor, ceiling, start = columns[0], columns[1], columns[2], columns[4]
    switches = t.header[0].switches
    for n in range(len(nodes)):
        node, floors, lightest, heaviest = t.nodes[nodes[n]], 0.0, np.inf, 0.0
        if not is_crowded(node):
            continue
        for at in range(offsets[n], offsets[n + 1]):
            each, floors = weight[at] / max(request[at], 1.0), floors + floor[at]
            lightest, heaviest = min(lightest, each), max(heaviest, each)
        if (
            switches.holds_back_shares
            and _may_hold_back(t, node)
            and heaviest >= tuning.UNLIKE_WEIGHTS * lightest
        ):
            capacity[n] -= min(int(tuning.HELD_BACK_PART * (capacity[n] - floors)), node.wanted - node.cpu)
        elif switches.shrinks_idle_first:
            for at in range(offsets[n], offsets[n + 1]):
                if _is_idle(t.pods[rows[at]]):
                    ceiling[at] = start[at] = floor[at]


@inner
def _may_hold_back(t: Tables, node: NodeRow) -> bool:
    is_busy = t.header[0].is_measured and node.expected_use >= tuning.NEARLY_SATURATED_PART * node.cpu
    return is_busy and not (node.foreign_taken or node.is_foreign_waiting)  # their pods would take the room


@inner
def _is_idle(pod: PodRow) -> bool:
    return 0 <= pod.measured_use < min(tuning.IDLE_PART * pod.fact.request, tuning.BUSY_PART * pod.fact.floor)
