"""The classical methods: one-by-one greedy, and iterated move-and-swap search."""

import math
import time
from typing import NamedTuple

import numpy as np

from allocator.surco.placement.board import Board, new_board
from allocator.surco.placement.moves import advance
from allocator.surco.placement.problem import UNPLACED, PlacementProblem

NO_PODS = np.empty(0, np.int64)
_STRIDE = 30_000.0  # work between looks at the clock
_KICK_WORK = 3_000.0  # what a kick's calls cost, however small the problem
_KICKED_NODES, _KICKED_PODS = 2, 8


class Limit(NamedTuple):
    """When to stop. Work is counted, not timed, so without a deadline the answer is always the same."""

    work: float
    deadline: float = math.inf  # by time.perf_counter

    def reached(self, board: Board) -> bool:
        return board.work[0] >= self.work or time.perf_counter() >= self.deadline


def true_board(problem: PlacementProblem, chosen: np.ndarray, queue: np.ndarray = NO_PODS) -> Board:
    board = new_board(problem)
    advance(board, chosen, True, queue, 0.0)
    return board


def greedy(problem: PlacementProblem) -> Board:
    """Each pod in turn, the heaviest first, goes where it adds most."""
    queue = np.argsort(-problem.pods["weight"], kind="stable")
    return true_board(problem, np.full(len(queue), UNPLACED), queue)


def descend(board: Board, limit: Limit) -> None:
    while not limit.reached(board) and not advance(board, board.chosen, False, NO_PODS, _STRIDE):
        pass


def search(board: Board, limit: Limit) -> np.ndarray:
    """Descend to a local optimum. Then, until the limit: unseat a few pods, descend, and undo a loss."""
    descend(board, limit)
    best, most = board.chosen, board.value
    random = np.random.default_rng(0)
    while not limit.reached(board):
        _kick(board, random)
        descend(board, limit)
        if board.value >= most:
            best, most = board.chosen, board.value
        else:
            advance(board, best, False, NO_PODS, 0.0)
            board.seats["stale"] = board.nodes["stale"] = False
    return best


def _kick(board: Board, random: np.random.Generator) -> None:
    """Empty a few nodes and refill them in a random order, with some unplaced pods among the candidates."""
    chosen = board.chosen
    order = random.permutation(len(chosen))
    nodes = chosen[order]
    struck = nodes[nodes != UNPLACED][:_KICKED_NODES]
    evicted = order[(nodes[:, None] == struck).any(axis=1)][:_KICKED_PODS]
    queue = random.permutation(np.concatenate([evicted, order[nodes == UNPLACED][:_KICKED_NODES]]))
    chosen[evicted] = UNPLACED
    board.work[0] += _KICK_WORK
    advance(board, chosen, False, queue, 0.0)
