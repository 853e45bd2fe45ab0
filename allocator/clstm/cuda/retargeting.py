"""Compile the functions that were written for the CPU again, as device functions."""

import functools
import math
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

from numba import cuda

from allocator.clstm import cell, lanes
from allocator.clstm.cuda import warp
from allocator.compiled import team
from allocator.curves import formulas, jobs


def _at_least(x: float, least: float) -> float:
    return x if x > least else least


STAND_INS: dict[Any, Any] = {
    formulas.exp: math.exp,
    formulas.log: math.log,
    formulas.sqrt: math.sqrt,
    formulas.at_least: _at_least,
} | {
    function: getattr(warp, name)
    for module in (team, lanes)
    for name, function in vars(module).items()
    if name in module.__all__ and callable(function)
}
_SIZELESS = {module.__name__ for module in (formulas, jobs, warp, cell)}  # they never call `mine`


class OneJobEach(NamedTuple):
    """A function to compile anew for nodes of at most one job a thread, and so without loops over jobs.

    A card runs code no faster than it can fetch it, so what it runs must be short.
    """

    function: Callable[..., None]

    def __call__(self, *arguments: Any) -> None:
        self.function(*arguments)


@functools.cache
def kernel_of(entry: Callable[..., None]) -> Any:
    """Make a kernel of `entry`, and a device function of each function that it calls by name."""
    made: dict[tuple[FunctionType, bool], Any] = {}
    jit: Any = cuda.jit  # mypy sees the simulator's, which has fewer options

    def for_device(value: Any, small: bool) -> Any:
        if isinstance(value, OneJobEach):
            value, small = value.function, True
        value = next((new for old, new in STAND_INS.items() if old is value), value)
        value = warp.my_one if small and value is warp.mine else value
        if not (isinstance(value, FunctionType) and value.__module__.startswith("allocator.")):
            return value
        small &= value.__module__ not in _SIZELESS
        if (value, small) not in made:
            inline = "always" if value in (warp.mine, warp.my_one) else "never"  # none may return a view
            made[value, small] = jit(copy(value, small), device=True, inline=inline, forceinline=True)
        return made[value, small]

    def copy(function: Any, small: bool) -> FunctionType:
        names = function.__globals__.keys() & function.__code__.co_names
        scope = {name: for_device(function.__globals__[name], small) for name in names}
        cells = tuple(CellType(for_device(cell.cell_contents, small)) for cell in function.__closure__ or ())
        return FunctionType(function.__code__, function.__globals__ | scope, closure=cells)

    # Without link-time optimisation, as the tests assemble it.
    return jit(copy(entry, False), lto=False)
