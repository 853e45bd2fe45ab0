"""Where compiled kernels are kept. Numba alone would look at one source file, and need to write."""

import ast
import atexit
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numba

_config: Any = numba.config


def enable(dispatcher: Any) -> None:
    if _folder(dispatcher.__module__) is None:
        return
    # Only for this call, so that other users of Numba in the process keep their own caches.
    theirs, _config.CACHE_LOCATOR_CLASSES = _config.CACHE_LOCATOR_CLASSES, f"{__name__}.Locator"
    try:
        dispatcher.enable_caching()
    finally:
        _config.CACHE_LOCATOR_CLASSES = theirs


class Locator:
    """What Numba asks of a class in NUMBA_CACHE_LOCATOR_CLASSES."""

    def __init__(self, module: str) -> None:
        self._module = module

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> Self:
        return cls(function.__module__)

    def get_cache_path(self) -> str:
        return str(_folder(self._module))

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return fingerprint(self._module)

    def get_disambiguator(self) -> str:
        return "0"


@functools.cache
def fingerprint(module: str) -> str:
    """Hash a module, and all that it imports from its own package and the allocator, however indirectly."""
    packages = frozenset({"allocator", module.partition(".")[0]})
    found, waiting = set(), [Path(inspect.getfile(importlib.import_module(module)))]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imported_files(file, packages)
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in found))).hexdigest()[:16]


@functools.cache
def _imported_files(file: Path, packages: frozenset[str]) -> list[Path]:
    """Compiled code sees only a module's globals, so imports inside functions do not count."""
    files: list[Path] = []
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            parent = (
                statement.module.split(".")
                if isinstance(statement, ast.ImportFrom) and statement.module
                else []
            )
            for alias in statement.names:
                package, *path = *parent, *alias.name.split(".")
                if package in packages:
                    files.append(next(filter(Path.is_file, _homes(package, path))))
    return files


def _homes(package: str, path: list[str]) -> Iterator[Path]:
    """The files that an imported name may be, and then those that it may be in."""
    root = Path(importlib.import_module(package).__path__[0])
    for place in (root.joinpath(*path), root.joinpath(*path[:-1])):
        yield from (place / "__init__.py", place.with_suffix(".py"))


@functools.cache
def _folder(module: str) -> Path | None:
    """A cache that cannot be written is seen through a temporary folder, which takes what it lacks."""
    if not (root := _config.CACHE_DIR):
        import platformdirs  # which `make test-gpu` does without

        root = platformdirs.user_cache_path("cpushare") / "kernels"
    folder = Path(root, _config.CPU_NAME or "host", f"{module}-{fingerprint(module)}").absolute()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder
    if not os.access(folder, os.R_OK):
        return None
    try:
        overlay = Path(tempfile.mkdtemp(prefix="cpushare-kernels-"))
    except OSError:
        return folder
    atexit.register(shutil.rmtree, overlay, ignore_errors=True)
    for file in folder.iterdir():
        (overlay / file.name).symlink_to(file)
    return overlay
