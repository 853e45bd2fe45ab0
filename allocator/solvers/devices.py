"""Give each batch to the processor that is faster at its size, and to the CPU if the GPU is in doubt."""

import importlib.util
import logging
import math
import time
import timeit
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from allocator import scoring
from allocator.clstm.model import Model
from allocator.errors import UserError
from allocator.generating import generate
from allocator.problems import Problems, Solutions
from allocator.solvers.network import OnCpu, OnGpu, WrongAnswer
from allocator.solvers.solver import Solver

if TYPE_CHECKING:
    from allocator.clstm.cuda.launching import Launcher

DEVICES = ("auto", "cpu", "cuda")
RETRY_SECONDS = 60.0  # after a fault. A card that gave a wrong answer is never used again
TRIAL_SECONDS, BATCH_SECONDS = 300.0, 20.0  # after which a card that has not answered is taken to hang
_TURN_SECONDS = 0.5  # that a batch waits for another's to end
TIMED_NODES, TIMED_JOBS = (4, 32, 256, 5000), 32
# Compiling for a card takes about this long. Unasked, it waits until large batches have taken as long.
_COMPILING_SECONDS, _LARGE_BATCH = 30.0, OnCpu.batch_jobs // 2
_STEADY_SETS = ("cluster", "node-mixed", "node-sigmoid", "paper-quadratic")  # they do not magnify rounding
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))

log = logging.getLogger(__name__)


def has_gpu() -> bool:
    return any(file.exists() for file in _DRIVER_FILES)


def open_gpu(model: Model) -> "Launcher":
    if not has_gpu():
        raise UserError("this machine or container has no NVIDIA device")
    if not importlib.util.find_spec("numba_cuda"):
        raise UserError("CUDA support is not installed: pip install 'cpushare[cuda]'")
    from allocator.clstm.cuda.launching import Launcher

    return Launcher(model)


def compare(launcher: "Launcher", model: Model) -> None:
    """Two iterations with no backstop must give each of a fixed set of nodes the CPU's utility."""
    sizes = np.array([1, 2, 7, 10, 32, 33, 100])
    problems = Problems.join([generate(name, len(sizes), sizes, 0) for name in _STEADY_SETS])
    for start in (None, 0.7 * problems.request):
        ours, theirs = (
            on.solve(problems, start) for on in (OnCpu(model, 2, False), OnGpu(launcher, model, 2, False))
        )
        at_stake = ours.bound - scoring.utility_at(problems, problems.floor)
        if not (np.abs(theirs.utility - ours.utility) <= 2e-3 * at_stake + 1e-9 * np.abs(ours.bound)).all():
            raise WrongAnswer("it disagrees with the CPU on a fixed set of problems")


def seconds_by_size(solver: Solver) -> np.ndarray:
    """Its time for each of TIMED_NODES, on nodes that have changed a little since their last solve."""
    seconds = []
    for nodes in TIMED_NODES:
        problems = generate("cluster", nodes, TIMED_JOBS, 0)
        last = Solver().solve(replace(problems, capacity=problems.capacity + 500))
        seconds.append(min(timeit.repeat(lambda: solver.solve(problems, last.shares, last.price), number=1)))  # noqa: B023
    return np.array(seconds)


class OnEither(Solver):
    """With `forced`, every batch goes to a GPU that works."""

    def __init__(self, cpu: OnCpu, forced: bool) -> None:
        self.cpu, self.forced, self.model_id, self.compiled = cpu, forced, cpu.model_id, not forced
        self._fault: str | None = None
        self._answer_by = math.inf
        self._gpu: OnGpu | None = None
        self._lead = np.ones(len(TIMED_NODES))  # seconds by which it beats the CPU
        self._resting_until = self._large_batch_seconds = 0.0
        self._in_use = Lock()
        self._untried = Lock()  # taken once and for all

    @property
    def gpu_fault(self) -> str | None:
        """Why the card is out of use, once it has been tried."""
        return "it does not answer" if time.monotonic() > self._answer_by else self._fault

    def try_gpu(self) -> None:
        """Compile for the card, check it and time it. Meanwhile other threads' batches go to the CPU."""
        if not self._untried.acquire(blocking=False):
            return
        cpu, self._answer_by = self.cpu, time.monotonic() + TRIAL_SECONDS
        try:
            launcher = open_gpu(cpu.model)
            compare(launcher, cpu.model)
            gpu = OnGpu(launcher, cpu.model, cpu.iterations, cpu.backstop)
            if not self.forced:
                on_cpu, on_gpu = seconds_by_size(cpu), seconds_by_size(gpu)
                self._lead = on_cpu - on_gpu
                log.info(
                    "timed the GPU",
                    extra={"nodes": TIMED_NODES, "cpu": on_cpu.tolist(), "gpu": on_gpu.tolist()},
                )
            self._gpu = gpu
            self._rest(0.0, None)
        except Exception as error:  # the driver's and the compiler's faults have no common class
            self._rest(math.inf, error)

    def solve(
        self, problems: Problems, start: np.ndarray | None = None, price: np.ndarray | None = None
    ) -> Solutions:
        if self.forced or (self._large_batch_seconds > _COMPILING_SECONDS and has_gpu()):
            self.try_gpu()
        jobs, began = len(problems.request), time.monotonic()
        is_wanted = self._gpu and (self._fault or self._gpu_wins(jobs))
        # A card that hangs keeps only the thread that it has.
        if is_wanted and began < self._answer_by and self._in_use.acquire(timeout=_TURN_SECONDS):
            try:
                if self._gpu and began >= self._resting_until:
                    return self._solve_on(self._gpu, problems, start, price)
            finally:
                self._in_use.release()
        solutions = self.cpu.solve(problems, start, price)
        if jobs >= _LARGE_BATCH:
            self._large_batch_seconds += time.monotonic() - began
        return solutions

    def _solve_on(
        self, gpu: OnGpu, problems: Problems, start: np.ndarray | None, price: np.ndarray | None
    ) -> Solutions:
        self._answer_by = time.monotonic() + BATCH_SECONDS
        try:
            solutions = gpu.solve(problems, start, price)
        except Exception as error:
            self._answer_by = math.inf
            # If this raises too, the card was not at fault.
            solutions = self.cpu.solve(problems, start, price)
            solutions.statistics.device_errors = 1
            self._rest(
                math.inf if isinstance(error, WrongAnswer) else time.monotonic() + RETRY_SECONDS, error
            )
        else:
            self._rest(0.0, None)
        return solutions

    def warm_up(self) -> None:
        self.cpu.warm_up()

    def _gpu_wins(self, jobs: int) -> bool:
        return bool(np.interp(jobs / TIMED_JOBS, TIMED_NODES, self._lead) > 0)

    def _rest(self, until: float, error: Exception | None) -> None:
        self._answer_by = math.inf
        self._resting_until, self._fault = until, None if error is None else str(error) or repr(error)
        self.batch_jobs = (OnGpu if error is None and self._gpu_wins(OnGpu.batch_jobs) else OnCpu).batch_jobs
        if error is not None:
            log.warning("the GPU is out of use, so the CPU solves: %s", self._fault)
