"""Numba decorators, with a disk cache that follows imports and can be read-only."""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import platformdirs
from numba.core import caching
from numba.core.runtime import rtsys

from allocator.compiled import processors

processors.aim()
KERNELS: list[Any] = []  # all that have been defined
_njit: Any = functools.partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if _stays_python(function):
        return function
    dispatcher = _njit(nogil=True)(function)
    dispatcher._cache = _Cache(function)
    KERNELS.append(dispatcher)
    return dispatcher


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code may call, and that makes no arrays.

    Without a wrapper and reference counts it compiles in half the time.
    """
    return function if _stays_python(function) else _njit(no_cpython_wrapper=True, _nrt=False)(function)


def _stays_python(function: Callable[..., Any]) -> bool:
    """`CPUSHARE_UNCOMPILED=scheduler.policy` leaves that package to debuggers and coverage."""
    return function.__module__.startswith(os.environ.get("CPUSHARE_UNCOMPILED") or ())


@functools.cache
def _fingerprint(module_name: str) -> str:
    """Hash a module and all it imports from its package and this one. Numba alone looks at one file."""
    packages = ("allocator.", module_name.partition(".")[0] + ".")
    found, waiting = set(), [module_name]
    while waiting:
        name = waiting.pop()
        found.add(name)
        for value in vars(sys.modules[name]).values():
            home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(home, str) and home.startswith(packages) and home not in found:
                waiting.append(home)
    sources = (Path(inspect.getfile(sys.modules[name])).read_bytes() for name in sorted(found))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


class _Locator(caching._CacheLocator):
    """Unlike Numba's own locators, this one accepts a folder that cannot be written."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._module, self._py_file = function.__module__, path

    def get_cache_path(self) -> str:
        root = numba.config.CACHE_DIR or platformdirs.user_cache_path("cpushare") / "kernels"  # type: ignore[attr-defined]
        return str(Path(root, f"{self._module}-{self.get_source_stamp()}"))

    def get_source_stamp(self) -> str:
        return _fingerprint(self._module)

    def get_disambiguator(self) -> str:
        return "0"

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "_Locator":
        return cls(function, path)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it could compile, SciPy too: a third of a short command's time.
        rtsys.initialize(context)
        with contextlib.suppress(OSError):  # such as a home folder that this user may not enter
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a read-only image keeps what it compiled in memory
            super().save_overload(signature, compiled)
