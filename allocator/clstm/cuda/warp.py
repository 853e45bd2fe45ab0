"""`team` and `lanes` on a GPU. A block is one warp: the team of one node.

In the LSTM cell each half of the warp takes its own rows, with a thread for each hidden unit.
"""

from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import libdevice
from numpy import float32, uint64

from allocator.clstm import layout

SIZE, WIDTH = 32, layout.HIDDEN
_ALL = 0xFFFFFFFF
_DISTANCES = (1, 2, 4, 8, 16)
Lane = Any  # a float32


def size() -> int:
    return SIZE


def rank() -> int:
    return cuda.threadIdx.x  # type: ignore[return-value]


def mine(array: np.ndarray) -> np.ndarray:
    return array[rank() :: SIZE]


def my_one(array: np.ndarray) -> np.ndarray:
    """`mine`, of an array that has at most an item for each thread."""
    return array[rank() :][:1]


def _of(number: float, thread: int) -> float:
    return cuda.shfl_sync(_ALL, number, thread)


def total(number: float) -> float:
    for distance in _DISTANCES:
        number += _of(number, rank() ^ distance)
    return _of(number, 0)  # to the last bit, or the threads might take different branches


def least(number: float) -> float:
    for distance in _DISTANCES:
        number = min(number, _of(number, rank() ^ distance))
    return _of(number, 0)


def total_before(number: float) -> float:
    before = 0.0
    for distance in _DISTANCES:
        other = _of(number, rank() ^ distance)
        before += other if rank() & distance else 0.0
        number += other
    return before


def meet() -> None:
    cuda.syncwarp(_ALL)  # type: ignore[call-arg]


def own_rows(count: int) -> tuple[int, int]:
    middle = min((count + 3) // 4 * 2, count)  # even, as rows go in pairs
    return (0, middle) if rank() < WIDTH else (middle, count)


def settle() -> None:
    cuda.syncwarp(0xFFFF << (rank() & WIDTH))  # type: ignore[call-arg]


def zeros() -> Lane:
    return float32(0.0)


def load(array: np.ndarray, at: int) -> Lane:
    """An unsigned index spares the test for a negative one."""
    return array[uint64(at + (rank() & (WIDTH - 1)))]


def repeat(array: np.ndarray, at: int) -> Lane:
    return array[uint64(at)]


def store(array: np.ndarray, at: int, lane: Lane) -> None:
    array[uint64(at + (rank() & (WIDTH - 1)))] = lane


def multiply_add(a: Lane, b: Lane, c: Lane) -> Lane:
    return a * b + c


def _clip(x: Lane, limit: float) -> Lane:
    return max(min(float32(limit), x), float32(-limit))


def sigmoid(x: Lane) -> Lane:
    return libdevice.fast_fdividef(float32(1.0), float32(1.0) + libdevice.fast_expf(_clip(-x, 30.0)))


def gated_tanh(gate: Lane, x: Lane) -> Lane:
    return sigmoid(gate) * (float32(2.0) * sigmoid(x + x) - float32(1.0))


def softsign(x: Lane) -> Lane:
    x = _clip(x, 1e9)
    return libdevice.fast_fdividef(x, float32(1.0) + abs(x))


def output_exp(x: Lane) -> Lane:
    return libdevice.fast_expf(_clip(float32(layout.OUTPUT_GAIN) * x, layout.OUTPUT_LIMIT))
