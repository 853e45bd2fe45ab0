"""One launch for a whole batch: a warp takes each node through triage, the network and the certificate."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from numba import cuda

from allocator.certificate.certifying import (
    ANSWER,
    CERTIFIED,
    OPEN,
    UNCONTENDED,
    Answer,
    Sheet,
    approve,
    rounding,
    triage_node,
)
from allocator.clstm.cell import ROW
from allocator.clstm.cuda.retargeting import OneJobEach, kernel_of
from allocator.clstm.cuda.warp import SIZE, meet, mine, rank
from allocator.clstm.fused import NODE, WORK, Memory, propose
from allocator.clstm.model import Model
from allocator.curves.jobs import JOB
from allocator.curves.measured import ROW as TABLE_ROW
from allocator.problems import Problems

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")  # small batches are timed on purpose

SHEET = (np.int64, np.int64, float, TABLE_ROW, float, float, ANSWER)  # the dtypes of the kernel's arguments
FAR = (np.int64, JOB, WORK, float, np.float32)
# Sizes. A word is 8 bytes.
_WORDS, _ANSWER_WORDS, _PRICE_ROWS = JOB.itemsize // 8, ANSWER.itemsize // 8, 2 * ROW
_NEAR_WORDS, _NEAR_ROWS = SIZE * _WORDS, (SIZE + 1) * ROW


def solve_node(
    words: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    start: np.ndarray,
    shares: np.ndarray,
    answers: np.ndarray,
    warm: bool,
    iterations: int,
    price_weights: np.ndarray,
    job_weights: np.ndarray,
    far_words: np.ndarray,
    far_jobs: np.ndarray,
    far_work: np.ndarray,
    far_shares: np.ndarray,
    far_rows: np.ndarray,
) -> None:
    """The sheet stays in the host's memory, so each of its numbers is read or written once, in whole lines.

    That is why the jobs come as `words`. A node of at most one job a thread is solved in shared memory, and a
    larger one in the `far` arrays.
    """
    b: Any = cuda.blockIdx.x
    first, end, room, price = offsets[b], offsets[b + 1], capacity[b], answers[b].price
    problem = (
        words[first * _WORDS : end * _WORDS],
        room,
        price,
        table,
        start[first : end if warm else first],
    )
    network = (iterations, (price_weights, job_weights))
    price_rows = cuda.shared.array(_PRICE_ROWS, np.float32)
    answer = cuda.shared.array(SIZE, ANSWER)[rank() :]
    node = cuda.shared.array(SIZE, NODE)[rank() :]  # it would not fit in registers
    found = cuda.shared.array(SIZE, np.float64)
    given = cuda.shared.array(_NEAR_WORDS, np.int64)
    if end - first <= SIZE:
        jobs = cuda.shared.array(SIZE, JOB)
        work = cuda.shared.array(SIZE, WORK)
        near = Memory(jobs, work, cuda.shared.array(_NEAR_ROWS, np.float32), price_rows, node)
        _propose_small(problem, network, near, given, found[: end - first], answer[0])
        _finish_small(given, found[: end - first], room, table, answer[0], shares[first:end])
    else:
        rows = far_rows[(first + b) * ROW : (end + b + 1) * ROW]
        far = Memory(far_jobs[first:end], far_work[first:end], rows, price_rows, node)
        _propose(problem, network, far, far_words[first * _WORDS :], far_shares[first:end], answer[0])
        first, end = offsets[b], offsets[b + 1]  # again, so that no register holds them meanwhile
        _finish(
            far_words[first * _WORDS :],
            far_shares[first:end],
            capacity[b],
            table,
            answer[0],
            shares[first:end],
        )
    if rank() < _ANSWER_WORDS:
        answers[b : b + 1].view(np.int64)[rank()] = answer[:1].view(np.int64)[rank()]


def _propose(
    problem: tuple[np.ndarray, float, float, np.ndarray, np.ndarray],
    network: tuple[int, tuple[np.ndarray, np.ndarray]],
    memory: Memory,
    given: np.ndarray,
    found: np.ndarray,
    answer: Answer,
) -> None:
    (words, capacity, price, table, start), (iterations, weights) = problem, network
    _copy(words, given)
    node = given[: len(words)].view(JOB)
    answer.state, answer.iterations, answer.utility, answer.bound = OPEN, 0, 0.0, 0.0
    answer.gain, answer.price, answer.unproven = 0.0, price, 0
    meet()
    triage_node(node, capacity, table, found, answer)
    if answer.state == OPEN:
        propose(node, capacity, table, found, answer, start, iterations, weights, memory)


def _finish(
    given: np.ndarray,
    found: np.ndarray,
    capacity: float,
    table: np.ndarray,
    answer: Answer,
    shares: np.ndarray,
) -> None:
    node = given[: len(found) * _WORDS].view(JOB)
    if answer.state == CERTIFIED:
        approve(node, capacity, table, found, answer)
    elif answer.state == UNCONTENDED:  # the host sums in another order
        answer.bound += rounding(node, capacity, answer.utility, answer.price)
    meet()
    own, out = mine(found), mine(shares)
    for j in range(len(own)):
        out[j] = own[j]


_propose_small, _finish_small = OneJobEach(_propose), OneJobEach(_finish)


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """The words of as many jobs as there are threads are all asked for before the first is waited for."""
    at, last = rank(), len(source) - 1
    while at <= last:
        for step in range(0, _NEAR_WORDS, SIZE):
            word = np.uint64(min(at + step, last))
            target[word] = source[word]
        at += _NEAR_WORDS


class _Buffer:
    """An array on the card, or in `mapped` memory of the host's. It grows, and is kept between batches."""

    def __init__(self, dtype: Any, mapped: bool) -> None:
        self._dtype, self._mapped, self._size = dtype, mapped, -1

    def reserve(self, size: int) -> None:
        if size > self._size:
            size += size // 4 + 1
            self.array = (cuda.mapped_array if self._mapped else cuda.device_array)(size, self._dtype)
            self._size = size
            if self._mapped:
                self.on_host = np.frombuffer(self.array.data, self._dtype)


class Launcher:
    """Making one raises if there is no card or no driver. The first launch compiles."""

    def __init__(self, model: Model) -> None:
        self._stream, self._lock = cuda.stream(), Lock()
        self._weights = [cuda.to_device(weights) for weights in model.packed]
        self._kernel: Any = None
        self._sheet = [_Buffer(kind, mapped=True) for kind in SHEET]
        self._far = [_Buffer(kind, mapped=False) for kind in FAR]

    @contextmanager
    def blank_sheet(self, problems: Problems, warm: bool) -> Iterator[Sheet]:
        """A sheet that the card can reach, to fill and `launch`. The caller has it until the context ends."""
        jobs, nodes = len(problems.request), len(problems)
        sizes = (jobs * _WORDS, nodes + 1, nodes, len(problems.table.rows), jobs if warm else 0, jobs, nodes)
        far_sizes = (jobs * _WORDS, jobs, jobs, jobs, (jobs + nodes) * ROW)
        with self._lock:
            for buffer, size in zip(self._sheet + self._far, sizes + far_sizes, strict=True):
                buffer.reserve(size)
            words, *rest = (buffer.on_host[:size] for buffer, size in zip(self._sheet, sizes, strict=True))
            yield Sheet(words.view(JOB), *rest)

    def launch(self, sheet: Sheet, iterations: int) -> None:
        sheets, far = ([buffer.array for buffer in group] for group in (self._sheet, self._far))
        arguments = (*sheets, len(sheet.start) > 0, iterations, *self._weights, *far)
        if self._kernel is None:  # so that later launches do not work out the arguments' types
            self._kernel = kernel_of(solve_node).specialize(*arguments)
        self._kernel[len(sheet.capacity), SIZE, self._stream](*arguments)
        self._stream.synchronize()
