"""Compile the functions that were written for the CPU again, as device functions."""

import functools
import math
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from numba import cuda

from allocator.clstm import lanes
from allocator.clstm.cuda import warp
from allocator.compiled import team
from allocator.curves import formulas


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


@functools.cache
def kernel_of(entry: Callable[..., None]) -> Any:
    """Make a kernel of `entry`, and a device function of each function that it calls by name."""
    made: dict[FunctionType, Any] = {}

    def for_device(value: Any) -> Any:
        value = next((new for old, new in STAND_INS.items() if old is value), value)
        if isinstance(value, FunctionType) and value.__module__.startswith("allocator."):
            if value not in made:
                inline = (
                    "always" if value is warp.mine else "never"
                )  # a device function may not return a view
                made[value] = cuda.jit(copy(value), device=True, inline=inline)
            return made[value]
        return value

    def copy(function: Any) -> FunctionType:
        names = function.__globals__.keys() & function.__code__.co_names
        scope = {name: for_device(function.__globals__[name]) for name in names}
        cells = tuple(CellType(for_device(cell.cell_contents)) for cell in function.__closure__ or ())
        return FunctionType(function.__code__, function.__globals__ | scope, closure=cells)

    # Without link-time optimisation, as the tests assemble it.
    return cuda.jit(copy(entry), lto=False)  # type: ignore[call-arg]
