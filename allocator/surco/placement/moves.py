"""Greedy insertion, and descent by moves and swaps.

On a true board, duality bounds what an exchange can gain: no more than the node's gap, plus the surplus of
the pod that comes, less that of the pod that leaves. Only exchanges whose bound beats the best so far are
solved, so the pruning loses nothing.
"""

from typing import Any

import numpy as np

from allocator.compiled import Function, inner, kernel
from allocator.surco.placement.board import NOBODY, Board, arrange, refresh, reseat, solve_node, surplus, toll
from allocator.surco.placement.problem import UNPLACED

_NOISE = 1e-9  # of the nodes' values; a gain within it could be rounding, and lead round in a circle


def _inlined(function: Function) -> Function:
    return inner(function, inlined=True)


@_inlined
def _gain(board: Board, node: int, pod: int) -> float:
    if np.isnan(board.gains[node, pod]):
        board.gains[node, pod] = surplus(
            board.pods[pod], board.seats[pod].idle, board.nodes[node].price, board.table
        )
    return board.gains[node, pod]


@_inlined
def _hope(board: Board, node: int, leaving: int, coming: int) -> float:
    """The most that the node can gain by an exchange: exact on a linear board, -inf if it does not fit."""
    if node == UNPLACED:
        return 0.0
    record = board.nodes[node]
    cpu, memory, slots, load, hope = record.cpu, record.memory, record.slots, record.load, 0.0
    if leaving != NOBODY:
        seat = board.seats[leaving]
        cpu, memory, slots, load = cpu + seat.floor, memory + seat.memory, slots + 1, load - seat.load
        hope -= _gain(board, node, leaving)
    if coming != NOBODY:
        seat = board.seats[coming]
        if seat.floor > cpu or seat.memory > max(memory, 0.0) or slots < 1 or not board.allowed[coming, node]:
            return -np.inf
        load += seat.load
        hope += _gain(board, node, coming)
    if board.tolls.shape[2]:
        return hope - toll(board.tolls, node, load) - record.value
    return hope + record.gap


@inner
def _confirm(board: Board, node: int, leaving: int, coming: int, needed: float) -> float:
    if node == UNPLACED:
        return 0.0
    value = board.nodes[node].value
    return solve_node(board, node, leaving, coming, value + needed)[0] - value


@_inlined
def _size(nodes: Any, node: int) -> float:
    return abs(nodes[node].value) if node != UNPLACED else 0.0


@inner
def _improve(board: Board, here: int, pod: int, swaps: bool | np.bool_) -> None:
    """Make the best exchange that takes `pod` from `here`; with NOBODY, that brings any pod here."""
    seats, nodes = board.seats, board.nodes
    best, best_there, best_other = 0.0, here, NOBODY
    first = -len(nodes) - 1 if pod != NOBODY else 0
    last = len(seats) if swaps else 0
    board.work[0] += last - first
    for option in range(first, last):  # below 0 a plain move, from 0 a swap with that pod
        there, other = (option - first - 1, NOBODY) if option < 0 else (seats[option].node, option)
        if there == here or (other != NOBODY and seats[other].stale):  # a stale pod has its own turn to come
            continue
        far = _hope(board, there, other, pod)
        if far == -np.inf:
            continue
        near = _hope(board, here, pod, other)
        if near + far <= best:
            continue
        needed = best
        if here != UNPLACED or other != NOBODY:  # placing one more pod, however light, starts no circle
            needed += _NOISE * (_size(nodes, here) + _size(nodes, there) + abs(near) + abs(far))
        if not board.tolls.shape[2]:
            if near + far > needed:
                far = _confirm(board, there, other, pod, needed - near)
            if near + far > needed:
                near = _confirm(board, here, pod, other, needed - far)
        if near + far > needed:
            best, best_there, best_other = near + far, there, other
    if best_there != here:
        for mover, node in ((pod, best_there), (best_other, here)):
            if mover != NOBODY:
                reseat(seats, nodes, mover, node)
        for node in (here, best_there):
            if node != UNPLACED:
                refresh(board, node)


@kernel
def advance(board: Board, chosen: np.ndarray, everything: bool, queue: np.ndarray, work: float) -> bool:
    """Arrange the board as `chosen`, give each unplaced pod of `queue` its best node, then descend.

    Returns whether a local optimum was reached within `work`. If not, the next call carries on.
    """
    arrange(board, chosen, everything)
    seats, nodes = board.seats, board.nodes
    for pod in queue:
        _improve(board, seats[pod].node, pod, np.bool_(False))
    limit, turns, quiet = board.work[0] + work, len(seats) + len(nodes), 0
    turn = int(board.work[0]) % turns
    while quiet < turns:
        if board.work[0] >= limit:
            return False
        turn, quiet = (turn + 1) % turns, quiet + 1
        if turn < len(seats):
            stale, here, pod = seats[turn].stale, seats[turn].node, turn
            seats[turn].stale = False
        else:
            here, pod = turn - len(seats), NOBODY
            stale, nodes[here].stale = nodes[here].stale, False
        if stale:
            _improve(board, here, pod, np.bool_(True))
            quiet = 0
    return True
