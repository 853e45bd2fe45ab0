"""`python -m scheduler.prebuilding` fills the kernel cache for every processor that an image may meet."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from allocator import compiled, solvers
from allocator.compiled import processors
from allocator.solvers import staging
from allocator.surco.placement import placing
from scheduler.policy import warming

Wanted = list[tuple[str, str, list[Any]]]  # each kernel's module, name and signatures


def warm_up() -> None:
    for solver in solvers.SOLVERS:
        with suppress(ModuleNotFoundError):  # the chart's image has no PyTorch
            solvers.warm_up(solver)
    staging.warm_up()
    for method in placing.METHODS:
        placing.warm_up(method)
    warming.warm_up()


def prebuild(use_kernels: Callable[[], None]) -> None:
    """Kernels run only here. For other levels they are compiled alone, as this processor may lack those."""
    use_kernels()
    # A kernel need not stand under its function's name, or in its module.
    homes = {
        id(it): (name, key) for name, module in list(sys.modules.items()) for key, it in vars(module).items()
    }
    wanted = [(*homes[id(kernel)], kernel.signatures) for kernel in compiled.KERNELS if kernel.signatures]
    with ExitStack() as stack:
        builds = []
        for level in processors.levels():
            os.environ.update(NUMBA_CPU_NAME=level, NUMBA_CPU_FEATURES="")
            fresh = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            builds.append(fresh.submit(_compile, wanted))
        for build in builds:
            build.result()


def _compile(wanted: Wanted) -> None:
    for module, name, signatures in wanted:
        for signature in signatures:
            getattr(importlib.import_module(module), name).compile(signature)


if __name__ == "__main__":
    prebuild(warm_up)
