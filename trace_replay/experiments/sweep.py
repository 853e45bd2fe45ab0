"""Run many simulations side by side: on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any

from allocator.errors import UserError
from trace_replay import memory

OnProgress = Callable[[int], None]
Work = Callable[[OnProgress], Any]  # picklable; it tells its argument how far it has come
Submit = Callable[[int, Work], Future]

_counters: Any = None  # in a worker: shared memory, with a place for each running piece of work


def default_workers(bytes_each: float) -> int:
    """One for each core that we may use, as far as memory allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(memory.available() / bytes_each)))


def sweep(
    work: Sequence[Work],
    on_progress: Callable[[int, int], None],
    on_result: Callable[[int, Any], None],
    workers: int = 1,
    dask: str | None = None,
) -> None:
    """Do all the work. `on_result` gets each piece's index, with its result or the exception that it raised,
    and may append more to `work`.

    When interrupted it first hands over all that has finished, and leaves nothing running.
    """
    if dask is None and min(workers, len(work)) <= 1:
        for index, piece in enumerate(work):
            try:
                result = piece(lambda done, index=index: on_progress(index, done))  # type: ignore[misc]
            except Exception as error:
                result = error
            on_result(index, result)
        return

    counters = multiprocessing.RawArray("q", 0 if dask else workers)
    started, places = 0, dict[int, int]()  # each running piece's place among the counters
    with _dask(dask) if dask else _processes(counters) as submit:
        running: dict[Future, int] = {}

        def start_more() -> None:
            nonlocal started
            while started < len(work) and (dask or len(running) < workers):
                if not dask:
                    places[started] = min(set(range(workers)) - set(places.values()))
                    counters[places[started]] = 0
                running[submit(places.get(started, 0), work[started])] = started
                started += 1

        def hand_over() -> None:
            for future in [future for future in running if future.done()]:
                error = future.exception()
                if isinstance(error, BrokenProcessPool):
                    error = UserError(
                        "its process was killed; if memory ran out, lower --workers or --sample"
                    )
                on_result(running[future], error or future.result())
                places.pop(running.pop(future), None)

        try:
            start_more()
            while running:
                wait(running, timeout=0.2, return_when=FIRST_COMPLETED)
                hand_over()
                start_more()
                for index, place in places.items():
                    on_progress(index, counters[place])
        except KeyboardInterrupt:
            hand_over()
            for future in running if dask else ():
                future.cancel()
            raise


@contextmanager
def _processes(counters: Any) -> Iterator[Submit]:
    """Each worker has a pool to itself, because a pool that loses a worker fails all of its work."""
    others = set(multiprocessing.active_children())
    latest: dict[ProcessPoolExecutor, Future] = {}

    def submit(index: int, piece: Work) -> Future:
        for pool in [pool for pool, future in latest.items() if future.done()]:
            with suppress(BrokenProcessPool):
                latest[pool] = pool.submit(_do, index, piece)
                return latest[pool]
            del latest[pool]
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, (counters,))
        # Workers inherit the blocked signal, so Ctrl-C reaches only us, even while they are starting.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            latest[pool] = pool.submit(_do, index, piece)
            return latest[pool]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    try:
        yield submit
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        raise
    finally:
        with ThreadPoolExecutor(len(latest) or 1) as together:  # a worker takes a moment to exit
            together.map(ProcessPoolExecutor.shutdown, latest)


def _start_worker(counters: Any) -> None:
    global _counters
    _counters = counters
    os.environ["OMP_NUM_THREADS"] = "1"  # PyTorch has not loaded yet, and each worker has one core
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(index: int, piece: Work) -> Any:
    def count(done: int) -> None:
        if _counters is not None:
            _counters[index] = done

    return piece(count)


@contextmanager
def _dask(address: str) -> Iterator[Submit]:
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--dask needs Dask: pip install 'cpushare[dask]'") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            raise UserError(f"the Dask scheduler at {address} has no workers")
        executor = client.get_executor(pure=False)
        yield lambda index, piece: executor.submit(_do, index, piece)
