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

SHEET, FAR = (JOB, np.int64, float, TABLE_ROW, float, float, ANSWER), (JOB, WORK, np.float32)  # their dtypes
_NEAR_ROWS, _PRICE_ROWS = (SIZE + 1) * ROW, 2 * ROW


def solve_node(
    jobs: np.ndarray,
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
    far_jobs: np.ndarray,
    far_work: np.ndarray,
    far_rows: np.ndarray,
) -> None:
    """A node of at most one job a thread is solved in shared memory, and a larger one in the `far` arrays."""
    b: Any = cuda.blockIdx.x
    first, end = offsets[b], offsets[b + 1]
    scaled = cuda.shared.array(SIZE, JOB)
    work = cuda.shared.array(SIZE, WORK)
    rows = cuda.shared.array(_NEAR_ROWS, np.float32)
    price_rows = cuda.shared.array(_PRICE_ROWS, np.float32)
    if end - first > SIZE:
        scaled, work, rows = (
            far_jobs[first:end],
            far_work[first:end],
            far_rows[(first + b) * ROW : (end + b + 1) * ROW],
        )
    nodes = cuda.shared.array(SIZE, NODE)  # these two would not fit in registers
    drafts = cuda.shared.array(SIZE, ANSWER)
    memory = Memory(scaled, work, rows, price_rows, nodes[rank() :])
    node, found, answer = jobs[first:end], shares[first:end], drafts[rank()]
    answer.state, answer.iterations, answer.utility, answer.bound = OPEN, 0, 0.0, 0.0
    answer.gain, answer.price = 0.0, answers[b].price
    meet()
    triage_node(node, capacity[b], table, found, answer)
    if answer.state == OPEN:
        last = start[first : end if warm else first]
        propose(
            node, capacity[b], table, found, answer, last, iterations, (price_weights, job_weights), memory
        )
    if answer.state == CERTIFIED:
        first, end = offsets[b], offsets[b + 1]  # again, so that no register holds them meanwhile
        approve(jobs[first:end], capacity[b], table, shares[first:end], answer)
    if rank() == 0:
        out = answers[b]
        out.state, out.iterations, out.gain = answer.state, answer.iterations, answer.gain
        out.utility, out.bound, out.price = answer.utility, answer.bound, answer.price


class _Buffer:
    """An array on the card, and its twin in pinned memory. It grows, and is kept between batches."""

    def __init__(self, dtype: Any, twin: bool = True) -> None:
        self._dtype, self._twin, self._size = dtype, twin, -1

    def sized(self, size: int) -> "_Buffer":
        if size > self._size:
            self._size = size + size // 4 + 1
            try:
                self.device = cuda.device_array(self._size, self._dtype)
                self._pinned = cuda.pinned_array(self._size if self._twin else 1, self._dtype)
            except BaseException:
                self._size = -1
                raise
        self.host = self._pinned[:size]
        return self

    def send(self, stream: Any) -> Any:
        if len(self.host):
            self.device[: len(self.host)].copy_to_device(self.host, stream)
        return self.device

    def fetch(self, stream: Any) -> None:
        if len(self.host):
            self.device[: len(self.host)].copy_to_host(self.host, stream)


class Launcher:
    """Making one raises if there is no card or no driver. The first launch compiles."""

    def __init__(self, model: Model) -> None:
        self._stream, self._lock = cuda.stream(), Lock()
        self._weights = [cuda.to_device(weights) for weights in model.packed]
        self._kernel = kernel_of(solve_node)
        self._buffers = [_Buffer(kind) for kind in SHEET]
        self._far = [_Buffer(kind, twin=False) for kind in FAR]

    @contextmanager
    def blank_sheet(self, problems: Problems, warm: bool) -> Iterator[Sheet]:
        """A sheet in pinned memory, to fill and then `launch`. It is the caller's until the context ends."""
        jobs, nodes = len(problems.request), len(problems)
        sizes = (jobs, nodes + 1, nodes, len(problems.table.rows), jobs if warm else 0, jobs, nodes)
        with self._lock:
            for buffer, size in zip(self._far, (jobs, jobs, (jobs + nodes) * ROW), strict=True):
                buffer.sized(size)
            yield Sheet(*(buffer.sized(size).host for buffer, size in zip(self._buffers, sizes, strict=True)))

    def launch(self, sheet: Sheet, iterations: int) -> None:
        stream, (*_, shares, answers) = self._stream, self._buffers
        arrays = [buffer.device if buffer is shares else buffer.send(stream) for buffer in self._buffers]
        self._kernel[len(sheet.capacity), SIZE, stream](
            *arrays, len(sheet.start) > 0, iterations, *self._weights, *(far.device for far in self._far)
        )
        shares.fetch(stream)
        answers.fetch(stream)
        stream.synchronize()
