"""A placement in progress, as compiled code sees it.

A board values a node in one of two ways. A true board solves the node. A linear board adds up fixed gains
and subtracts a convex, piecewise linear toll on the node's load. The same moves serve both.
"""

from typing import Any, NamedTuple

import numpy as np

from allocator.certificate.branching import Workspace, improve, workspace
from allocator.certificate.price_search import (
    EPSILON,
    dual_bound,
    search_price,
    spare_capacity,
    total_utility,
)
from allocator.compiled import inner, kernel
from allocator.curves.jobs import JOB, respond, utility
from allocator.surco.placement.problem import UNPLACED, PlacementProblem

NOBODY = -1
_TOLERANCE, _BRANCHES = 1e-3, 8  # for nodes with curves that are not concave
_WORK_PER_JOB = 12  # solving a node, in units of one look at a move

_SEAT = np.dtype(
    [(name, "i8") for name in ("node", "next", "stale")]
    + [(name, "f8") for name in ("floor", "memory", "load", "idle")]
)
# `cpu`, `memory` and `slots` are what is left of `free_*`. `gap` is the dual bound less the value.
_NODE = np.dtype(
    [(name, "i8") for name in ("first", "last", "head", "stale")]
    + [
        (name, "f8")
        for name in ("capacity", "free_cpu", "free_memory", "free_slots", "cpu", "memory", "slots")
    ]
    + [(name, "f8") for name in ("load", "value", "gap", "price")]
)


class Board(NamedTuple):
    """`stale` marks the pods and nodes whose moves have not been tried since they last changed."""

    pods: np.ndarray  # JOB[P]
    seats: np.ndarray  # _SEAT[P]: a node's pods are a list from its `head` along `next`
    nodes: np.ndarray  # _NODE[N]
    residents: np.ndarray  # JOB[R]
    allowed: np.ndarray  # bool[P, N]
    gains: np.ndarray  # f64[N, P]: on a true board, surpluses at the node's price, NaN until needed
    tolls: np.ndarray  # f64[N, 2, K]: intercepts and slopes of lines; K is 0 on a true board
    table: np.ndarray
    box: np.ndarray  # JOB records and their shares, for solving one node
    shares: np.ndarray
    space: Workspace
    work: np.ndarray  # f64[1]: done so far

    @property
    def chosen(self) -> np.ndarray:
        return self.seats["node"].copy()

    @property
    def value(self) -> float:
        """Of a true board, up to a constant of the problem."""
        return float(self.nodes["value"].sum())


def new_board(problem: PlacementProblem, segments: int = 0) -> Board:
    """An empty board. Call `arrange` before anything else."""
    pods, nodes = problem.allowed.shape
    seats, records = np.zeros(pods, _SEAT), np.zeros(nodes, _NODE)
    seats["node"], seats["floor"], seats["memory"] = UNPLACED, problem.pods["floor"], problem.pod_memory
    records["first"], records["last"] = problem.nodes.offsets[:-1], problem.nodes.offsets[1:]
    records["capacity"], records["free_cpu"] = problem.nodes.capacity, problem.free_cpu
    records["free_memory"], records["free_slots"] = problem.free_memory, problem.free_slots
    most = pods + problem.nodes.counts.max(initial=0)
    return Board(
        problem.pods,
        seats,
        records,
        problem.residents,
        np.ascontiguousarray(problem.allowed),
        np.empty((nodes, pods)),
        np.zeros((nodes, 2, segments)),
        problem.nodes.table.rows,
        np.empty(most, JOB),
        np.empty(most),
        workspace(most, _BRANCHES),
        np.zeros(1),
    )


@inner
def toll(tolls: np.ndarray, node: int, load: float) -> float:
    highest = -1e300
    for line in range(tolls.shape[2]):
        height = tolls[node, 0, line] + tolls[node, 1, line] * load
        highest = height if height > highest else highest
    return highest


@inner
def surplus(job: Any, idle: float, price: float, table: np.ndarray) -> float:
    share = respond(job, price, table)[0]
    return utility(job, share, table) - idle - price * share


@inner
def solve_node(
    board: Board, node: int, leaving: int, coming: int, needed: float
) -> tuple[float, float, float]:
    """The node's value, bound and price after an exchange. A value that cannot reach `needed` is rough."""
    record, count, idle = board.nodes[node], 0, 0.0
    for resident in range(record.first, record.last):
        board.box[count] = board.residents[resident]
        count += 1
    pod = record.head
    while pod != NOBODY:
        if pod != leaving:
            board.box[count] = board.pods[pod]
            count, idle = count + 1, idle + board.seats[pod].idle
        pod = board.seats[pod].next
    if coming != NOBODY:
        board.box[count] = board.pods[coming]
        count, idle = count + 1, idle + board.seats[coming].idle
    jobs, shares, table = board.box[:count], board.shares, board.table
    board.work[0] += _WORK_PER_JOB * count
    spare = max(spare_capacity(jobs, record.capacity), 0.0)
    lean, rich = board.space.shares[1], board.space.shares[2]
    price, stranded = search_price(jobs, spare, record.price, table, shares, lean, rich)
    value = bound = total_utility(jobs, shares, table)
    if stranded >= 0:
        bound = dual_bound(jobs, record.capacity, price, table)
        if bound - idle > needed:
            board.work[0] += 4 * _WORK_PER_JOB * count
            value = improve(
                jobs, record.capacity, table, shares, value, price, _TOLERANCE, _BRANCHES, board.space
            )[0]
    return value - idle, bound - idle, price


@inner
def refresh(board: Board, node: int) -> None:
    """Bring a node's figures up to date with its list of pods."""
    record = board.nodes[node]
    record.cpu, record.memory, record.slots = record.free_cpu, record.free_memory, record.free_slots
    record.load, record.stale = 0.0, True
    pod, count = record.head, record.last - record.first
    while pod != NOBODY:
        seat = board.seats[pod]
        record.cpu -= seat.floor
        record.memory -= seat.memory
        record.slots -= 1
        record.load += seat.load
        seat.stale, pod, count = True, seat.next, count + 1
    record.cpu += (count + 1) * EPSILON * record.capacity  # so that three tenths fit in 0.3
    record.memory += (count + 1) * EPSILON * abs(record.free_memory)
    if board.tolls.shape[2]:
        record.value = -toll(board.tolls, node, record.load)
    else:
        record.value, bound, price = solve_node(board, node, NOBODY, NOBODY, -np.inf)
        record.gap, record.price = bound - record.value, price
        for pod in range(len(board.pods)):
            board.gains[node, pod] = np.nan


@inner
def reseat(seats: np.ndarray, nodes: np.ndarray, pod: int, node: int) -> None:
    """Move a pod between lists. Both nodes then need `refresh`."""
    seat = seats[pod]
    if seat.node != UNPLACED:
        before = nodes[seat.node].head
        if before == pod:
            nodes[seat.node].head = seat.next
        else:
            while seats[before].next != pod:
                before = seats[before].next
            seats[before].next = seat.next
    seat.node, seat.stale = node, True
    if node != UNPLACED:
        seat.next, nodes[node].head = nodes[node].head, pod


@inner
def arrange(board: Board, chosen: np.ndarray, everything: bool) -> None:
    """Put each pod on its chosen node. Refreshes the nodes that change, or on a new board `everything`."""
    seats, nodes = board.seats, board.nodes
    if everything:
        for node in range(len(nodes)):
            nodes[node].head, nodes[node].value = NOBODY, np.nan
        for pod in range(len(seats)):
            seats[pod].node, seats[pod].stale = UNPLACED, True
            seats[pod].idle = utility(board.pods[pod], 0.0, board.table)
    for pod in range(len(seats)):
        if seats[pod].node != chosen[pod]:
            for node in (seats[pod].node, chosen[pod]):
                if node != UNPLACED:
                    nodes[node].value = np.nan
            reseat(seats, nodes, pod, chosen[pod])
    for node in range(len(nodes)):
        if np.isnan(nodes[node].value):
            refresh(board, node)


@kernel
def surpluses(pods: np.ndarray, prices: np.ndarray, table: np.ndarray, found: np.ndarray) -> None:
    """Each pod's best surplus at each price: the gradient of a node's value in the pod's presence."""
    for pod in range(len(pods)):
        idle = utility(pods[pod], 0.0, table)
        for node in range(len(prices)):
            found[pod, node] = surplus(pods[pod], idle, prices[node], table)
