"""One launch for a whole batch: a warp takes each node through triage, the network and the certificate."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from numba import cuda

from allocator.certificate.certifying import ANSWER, CERTIFIED, OPEN, Sheet, approve, triage_node
from allocator.clstm.cell import ROW
from allocator.clstm.cuda.retargeting import kernel_of
from allocator.clstm.cuda.warp import SIZE, meet, rank
from allocator.clstm.fused import NODE, WORK, Memory, propose
from allocator.clstm.model import Model
from allocator.curves.jobs import JOB
from allocator.curves.measured import ROW as TABLE_ROW
from allocator.problems import Problems

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")  # small batches are timed on purpose

SHEET = (np.int64, np.int64, float, TABLE_ROW, float, float, ANSWER)  # the dtypes of the kernel's arguments
FAR = (np.int64, JOB, WORK, float, np.float32)
_NEAR_ROWS, _PRICE_ROWS = (SIZE + 1) * ROW, 2 * ROW
_WORDS = JOB.itemsize // 8
_NEAR_WORDS = SIZE * _WORDS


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
    """A node of at most one job a thread is solved in shared memory, and a larger one in the `far` arrays.

    The sheet stays in the host's memory, so each of its numbers is read or written once, in whole lines:
    that is why the jobs come as `words`.
    """
    b: Any = cuda.blockIdx.x
    first, end, room, price = offsets[b], offsets[b + 1], capacity[b], answers[b].price
    given = cuda.shared.array(_NEAR_WORDS, np.int64)
    scaled = cuda.shared.array(SIZE, JOB)
    work = cuda.shared.array(SIZE, WORK)
    found = cuda.shared.array(SIZE, np.float64)
    rows = cuda.shared.array(_NEAR_ROWS, np.float32)
    price_rows = cuda.shared.array(_PRICE_ROWS, np.float32)
    if end - first > SIZE:
        given, scaled, work, found, rows = (
            far_words[first * _WORDS : end * _WORDS],
            far_jobs[first:end],
            far_work[first:end],
            far_shares[first:end],
            far_rows[(first + b) * ROW : (end + b + 1) * ROW],
        )
    _fetch(words[first * _WORDS : end * _WORDS], given)
    nodes = cuda.shared.array(SIZE, NODE)  # these two would not fit in registers
    drafts = cuda.shared.array(SIZE, ANSWER)
    memory = Memory(scaled, work, rows, price_rows, nodes[rank() :])
    node, found, answer = given.view(JOB)[: end - first], found[: end - first], drafts[rank()]
    answer.state, answer.iterations, answer.utility, answer.bound = OPEN, 0, 0.0, 0.0
    answer.gain, answer.price, answer.unproven = 0.0, price, 0
    meet()
    triage_node(node, room, table, found, answer)
    if answer.state == OPEN:
        last = start[first : end if warm else first]
        propose(node, room, table, found, answer, last, iterations, (price_weights, job_weights), memory)
    if answer.state == CERTIFIED:
        approve(node, room, table, found, answer)
    meet()
    _fetch(found, shares[first:end])
    _fetch(drafts[:1].view(np.int64), answers[b : b + 1].view(np.int64))


def _fetch(source: np.ndarray, target: np.ndarray) -> None:
    """All of a turn's loads are under way before the first is waited for."""
    for at in range(rank(), len(source), 3 * SIZE):
        last = len(source) - 1
        a, b, c = source[at], source[min(at + SIZE, last)], source[min(at + 2 * SIZE, last)]
        target[at] = a
        if at + SIZE <= last:
            target[at + SIZE] = b
        if at + 2 * SIZE <= last:
            target[at + 2 * SIZE] = c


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
        self._kernel = kernel_of(solve_node)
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
        self._kernel[len(sheet.capacity), SIZE, self._stream](
            *(buffer.array for buffer in self._sheet),
            len(sheet.start) > 0,
            iterations,
            *self._weights,
            *(buffer.array for buffer in self._far),
        )
        self._stream.synchronize()
