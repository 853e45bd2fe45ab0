"""Choose where the network runs, and fall back to the CPU when CUDA fails."""

import functools
import logging
import os
from pathlib import Path

import numpy as np

from allocator.clstm.model import Model
from allocator.errors import UserError
from allocator.problems import Problems, Statistics

DEVICES = ("auto", "cpu", "cuda")
# PyTorch launches thousands of kernels for any batch; meanwhile the CPU solves about this many jobs.
LEAST_JOBS_FOR_CUDA = 100_000
_STRAGGLERS = 0.2  # the part of such a batch that the CPU finishes, which spares the GPU most iterations
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))

log = logging.getLogger(__name__)


@functools.cache
def has_cuda() -> bool:
    """PyTorch takes seconds and hundreds of megabytes to import, so it is asked only if there is a driver."""
    if not any(file.exists() for file in _DRIVER_FILES):
        return False
    import torch

    return torch.cuda.is_available()


def wants_cuda(device: str | None, jobs: int) -> bool:
    device = device or os.environ.get("CPUSHARE_DEVICE") or "auto"
    if device not in DEVICES:
        raise UserError(f"unknown device {device!r}: choose from {', '.join(DEVICES)}")
    return device == "cuda" or (device == "auto" and jobs >= LEAST_JOBS_FOR_CUDA and has_cuda())


def try_cuda(
    problems: Problems,
    shares: np.ndarray,
    answers: np.ndarray,
    start: np.ndarray | None,
    iterations: int,
    model: Model,
    statistics: Statistics,
) -> None:
    """Run the network on the GPU. On failure the problems stay OPEN, for the CPU."""
    try:
        from allocator.clstm import eager

        jobs = len(problems.request)
        stragglers = int(_STRAGGLERS * LEAST_JOBS_FOR_CUDA) if jobs >= LEAST_JOBS_FOR_CUDA else 0
        eager.run(problems, shares, answers, start, iterations, eager.network_of(model, "cuda"), stragglers)
        statistics.device = "cuda"
    except Exception as error:  # PyTorch's faults have no common class; a build without CUDA asserts
        statistics.device_errors += 1
        log.warning("CUDA failed, so the CPU solves this batch: %s", error)
