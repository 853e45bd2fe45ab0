"""Which of a trace's jobs are wanted: a window of arrival times, and a sample."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from allocator.errors import UserError
from trace_replay.workload import Floats, Mask, Workload


@dataclass(frozen=True)
class Selection:
    start: float | None = None  # trace seconds; by default the first arrival
    duration: float | None = None  # by default up to the last arrival
    sample: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.sample <= 1:
            raise UserError(f"--sample is a fraction above 0 and at most 1, not {self.sample:g}")
        if not 0 <= self.seed < 2**63:
            raise UserError(f"--seed is a whole number from 0 to 2^63 - 1, not {self.seed}")
        if self.start is not None and not 0 <= self.start < math.inf:
            raise UserError(f"--start is a number of seconds from 0, not {self.start:g}")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise UserError(f"--duration is a number of seconds above 0, not {self.duration:g}")

    @property
    def windowed(self) -> bool:
        return self.start is not None or self.duration is not None

    def window(self, first: float, last: float) -> tuple[float, float]:
        """The window's ends, cut to the trace's arrivals: seconds without data would dilute the load."""
        start = first if self.start is None else self.start
        end = start + (self.duration or math.inf)
        if start > last or end <= first:
            raise UserError(
                f"no job arrives in the window: the trace's arrivals run from second {first:.0f} "
                f"to {last:.0f}, and --start counts on the same clock"
            )
        return max(start, first), min(end, last + 1)

    def sampled(self, names: Iterable[str]) -> Mask:
        """Whether each job is in the sample.

        Only the name and the seed decide, so a table can be sampled as it streams by, and a larger
        sample holds every smaller one.
        """
        keys = np.fromiter((zlib.crc32(name.encode()) for name in names), np.uint64)
        return _uniform(keys + np.uint64(self.seed * 0x9E3779B97F4A7C15 % 2**64)) < self.sample

    def take_sample(self, workload: Workload) -> Workload:
        if self.sample == 1:
            return workload
        kept = self.sampled(workload.job_name)
        note = self.sample_note(int(kept.sum()))
        return workload.select(kept).noting(note)

    def sample_note(self, jobs: int) -> str:
        if not jobs:
            raise UserError(f"a sample of {self.sample:g} with seed {self.seed} holds no job: raise --sample")
        return f"Sampled {jobs:,} jobs, each whole and with probability {self.sample:g} (seed {self.seed})."


def _uniform(keys: np.ndarray) -> Floats:
    """SplitMix64's output function: neighbouring keys give unrelated numbers in [0, 1)."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return ((keys ^ keys >> np.uint64(31)) >> np.uint64(11)) / 2.0**53
