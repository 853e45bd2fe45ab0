"""The decorators of compiled code, and its records."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from allocator.compiled import cache, processors

processors.aim()
KERNELS: list[Any] = []  # all that have been defined
_njit: Any = numba.njit
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, parallel: bool = False) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    `CPUSHARE_UNCOMPILED=scheduler.policy` leaves that package to debuggers and coverage.
    """
    if function.__module__.startswith(os.environ.get("CPUSHARE_UNCOMPILED") or ()):
        return function
    dispatcher = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, parallel=parallel)
    cache.enable(dispatcher)
    KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def parallel_kernel(function: Function) -> Function:
    """A kernel whose `prange` loops run on Numba's threads."""
    return kernel(function, parallel=True)


def inner(function: Function, inlined: bool = False) -> Function:
    """Let kernels call a function that makes no arrays. Called from Python, it runs as Python.

    Without reference counts it compiles in half the time.
    """
    return register_jitable(error_model="numpy", _nrt=False, forceinline=inlined)(function)


def record(fields: list[Any]) -> np.dtype:
    """A dtype whose fields are attributes in Python too. Unaligned, a GPU would load them byte by byte."""
    return np.dtype((np.record, np.dtype(fields, align=True)))
