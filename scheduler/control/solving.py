"""The process's one solver: on a GPU if that is faster, and with price search behind it."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import Future
from queue import SimpleQueue

import numpy as np

from allocator import solvers
from allocator.problems import Solutions
from allocator.solvers.devices import OnEither, has_gpu
from allocator.solvers.solver import Solver
from scheduler.metrics import Metrics
from scheduler.policy import Batch

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0  # for one batch; a card that hangs never answers
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 1.0, 300.0  # for a solver that fails; doubled each time


class Solving:
    def __init__(self, name: str, metrics: Metrics, expect_gpu: bool = False) -> None:
        self.solver, self._fallback, self._metrics = solvers.build(name), solvers.build("price"), metrics
        self._expect_gpu = expect_gpu
        self._batches: SimpleQueue[tuple[Batch, Future[Solutions]]] = SimpleQueue()
        threading.Thread(
            target=self._work, name="solver", daemon=True
        ).start()  # an executor would be waited for
        self._last: Future[Solutions] | None = None
        self._rest, self._resting_until = FIRST_REST_SECONDS, 0.0

    def warm_up(self) -> None:
        """Returns once the CPU is ready. A GPU joins in when it has been compiled for, checked and timed."""
        solver = self.solver
        solver.warm_up()
        self._fallback.warm_up()
        if not isinstance(solver, OnEither):
            if self._expect_gpu:
                log.warning("a GPU is expected, but this solver or CPUSHARE_DEVICE never uses one")
                self._metrics.gpu_failing.set(1)
        elif self._expect_gpu or solver.forced or has_gpu():
            self._metrics.gpu_failing.set_function(
                lambda: (self._expect_gpu or solver.forced) and solver.gpu_fault is not None
            )
            threading.Thread(target=self._try_gpu, args=[solver], name="gpu", daemon=True).start()
        else:
            log.info("there is no GPU, so the CPU solves")

    def _try_gpu(self, solver: OnEither) -> None:
        solver.try_gpu()
        self._metrics.solver_errors.labels("device").inc(solver.gpu_fault is not None)

    async def solve(self, batch: Batch) -> Solutions | None:
        """Price search answers while the solver fails, rests or hangs. None if that fails too."""
        if time.monotonic() >= self._resting_until and (self._last is None or self._last.done()):
            self._last = Future()
            self._last.set_running_or_notify_cancel()  # so that it is done only once the thread is free
            self._batches.put((batch, self._last))
            if (solutions := await self._outcome(asyncio.wrap_future(self._last), batch)) is not None:
                self._rest = FIRST_REST_SECONDS
                return solutions
            self._resting_until = time.monotonic() + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST_SECONDS)
        self._metrics.solver_errors.labels("solve").inc()
        return await self._outcome(asyncio.to_thread(self.solve_now, batch, self._fallback), batch)

    def _work(self) -> None:
        while True:
            batch, answer = self._batches.get()
            try:
                answer.set_result(self.solve_now(batch))
            except Exception as error:
                answer.set_exception(error)

    def solve_now(self, batch: Batch, solver: Solver | None = None) -> Solutions:
        began = time.monotonic()
        solutions = (solver or self.solver).solve(batch.problems, batch.start, batch.price)
        if not np.isfinite(solutions.shares).all():
            raise ArithmeticError("a share is not a number")
        self._metrics.solved(batch.problems, solutions, time.monotonic() - began)
        return solutions

    async def _outcome(self, solving: Awaitable[Solutions], batch: Batch) -> Solutions | None:
        try:
            return await asyncio.wait_for(solving, PATIENCE_SECONDS)
        except Exception:
            log.exception("solve failed", extra={"nodes": len(batch.problems)})
            return None
