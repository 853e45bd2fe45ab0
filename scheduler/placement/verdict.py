"""What kube-scheduler has said of a waiting pod.

It checks resources last (see kube-scheduler.yaml). So a node that it finds short of them has passed every
other filter, and room is worth making only if there is one.
"""

import re
from typing import NamedTuple

OUR_REASON = "cpushare: "  # begins each reason that our filter gives
_ROOM = f"Insufficient |Too many pods|{OUR_REASON}"
_NODE_SET = r"node\(s\) (had untolerated taint|didn't match Pod's node affinity|were unschedulable)"
_LACKS_ONLY_ROOM = re.compile(rf"[:,] \d+ ({_ROOM})")
# A reason without a count is about the pod itself, such as a claim that does not exist.
_CONSTRAINT = re.compile(rf"[:,] \d+ (?!{_ROOM}|{_NODE_SET})|nodes are available: \D")


class Verdict(NamedTuple):
    message: str = ""  # of the PodScheduled condition that this was read from
    offered: frozenset[str] = frozenset()  # the nodes that passed all its filters
    ruled_out: frozenset[str] | None = None  # None: all others are


def some_node_lacks_only_room(message: str) -> bool:
    return bool(_LACKS_ONLY_ROOM.search(_reasons(message)))


def some_node_fails_a_constraint(message: str) -> bool:
    """One that a node set does not hold. The message counts such nodes, and does not name them."""
    return bool(_CONSTRAINT.search(_reasons(message)))


def _reasons(message: str) -> str:
    return message.partition(" preemption: ")[0]
