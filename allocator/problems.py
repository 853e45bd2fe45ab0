"""A batch of allocation problems, one a node, and the answers to it."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

from allocator.compiled import kernel
from allocator.curves.jobs import JOB, UNKNOWN_CURVE, has_unknown_curve
from allocator.curves.measured import CurveTable

DEFAULT_ALPHA = 0.25  # the floor, as a part of the request
_JOB_COLUMNS = ("request", "floor", "ceiling", "weight", "shape", "curve")


@dataclass
class Problems:
    """Maximise Σ weight · u(share / request), with Σ share ≤ capacity and floor ≤ share ≤ ceiling.

    Problem b owns jobs offsets[b] to offsets[b + 1]. Capacity, request, floor and ceiling share one unit.
    """

    capacity: np.ndarray  # f64[B]
    offsets: np.ndarray  # i64[B + 1]
    request: np.ndarray  # f64[J], as are the next four
    floor: np.ndarray
    ceiling: np.ndarray
    weight: np.ndarray
    shape: np.ndarray
    curve: np.ndarray  # int[J]
    table: CurveTable = field(default_factory=CurveTable, kw_only=True)  # holds the measured curves

    def __post_init__(self) -> None:
        for name in ("capacity", "offsets", *_JOB_COLUMNS):
            dtype = np.int64 if name in ("offsets", "curve") else np.float64
            array = np.ascontiguousarray(getattr(self, name), dtype)
            # Numba would compile a kernel again for a read-only array.
            setattr(self, name, array if array.flags.writeable else array.copy())

    def __len__(self) -> int:
        return len(self.capacity)

    @property
    def counts(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owner(self) -> np.ndarray:
        """Each job's problem."""
        return np.repeat(np.arange(len(self)), self.counts)

    def total(self, per_job: np.ndarray) -> np.ndarray:
        """Sum over each problem's jobs."""
        return np.bincount(self.owner, per_job, len(self))

    def columns(self) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """What `pack_jobs` reads."""
        numbers = (self.request, self.floor, self.ceiling, self.weight, self.shape)
        if any(len(column) != len(self.curve) for column in numbers):
            raise ValueError("the jobs' columns differ in length")
        return numbers, self.curve

    def jobs(self) -> np.ndarray:
        """The jobs as `JOB` records, for compiled code."""
        jobs = np.empty(len(self.request), JOB)
        if pack_jobs(*self.columns(), self.table.rows, jobs, 0, len(jobs)):
            raise ValueError(UNKNOWN_CURVE)
        return jobs

    def span(self, first: int, end: int) -> Self:
        """Problems `first` to `end`, without copying their jobs."""
        offsets = self.offsets[first : end + 1]
        columns = (getattr(self, name)[offsets[0] : offsets[-1]] for name in _JOB_COLUMNS)
        return type(self)(self.capacity[first:end], offsets - offsets[0], *columns, table=self.table)

    def take(self, chosen: np.ndarray) -> Self:
        """The problems with these indices, in that order."""
        counts = self.counts[chosen]
        offsets = offsets_of(counts)
        jobs = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][chosen] - offsets[:-1], counts)
        return type(self)(
            self.capacity[chosen],
            offsets,
            *(getattr(self, name)[jobs] for name in _JOB_COLUMNS),
            table=self.table,
        )

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        capacity, counts, *columns = (
            np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("capacity", "counts", *_JOB_COLUMNS)
        )
        table, *others = {batch.table for batch in batches if len(batch.table.rows)} or {batches[0].table}
        if others:
            raise ValueError("batches with measured curves must share one CurveTable")
        return cls(capacity, offsets_of(counts), *columns, table=table)


@kernel
def pack_jobs(
    numbers: tuple[np.ndarray, ...],
    curve: np.ndarray,
    table: np.ndarray,
    jobs: np.ndarray,
    first: int,
    end: int,
) -> int:
    """Write jobs `first` to `end`, and count those with an unknown curve."""
    request, floor, ceiling, weight, shape = numbers
    unknown = 0
    for j in range(np.uint64(first), np.uint64(end)):
        job = jobs[j]
        job.curve, job["shape"], job.weight = curve[j], shape[j], weight[j]
        job.request, job.floor, job.ceiling = request[j], floor[j], ceiling[j]
        unknown += has_unknown_curve(job, table)
    return unknown


def offsets_of(counts: np.ndarray | list[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


class Status(IntEnum):
    OK = 0
    INFEASIBLE = 1  # the floors exceed the capacity: shares are the floors; utility and bound are NaN
    UNPROVEN = 2  # `exact` ran out of branches: the shares are feasible and the bound holds


@dataclass
class Statistics:
    """How a batch was solved. The counts are of problems."""

    device: str = "cpu"
    uncontended: int = 0  # needed no solver: every job got all it wants, or there was nothing to divide
    iterations: int = 0  # of the network, summed over problems
    backstop_needed: int = 0  # the network's own bound did not certify its answer
    backstop_won: int = 0  # and the backstop's answer replaced it
    device_errors: int = 0  # 1 if the GPU failed on this batch and the CPU took over


@dataclass
class Solutions:
    shares: np.ndarray  # f64[J]
    utility: np.ndarray  # f64[B]
    bound: np.ndarray  # f64[B]: no feasible shares have more utility
    price: np.ndarray  # f64[B]: utility per unit of capacity
    status: np.ndarray  # Status[B]
    statistics: Statistics = field(default_factory=Statistics)
