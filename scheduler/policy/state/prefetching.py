"""The rows of a large cluster's pods do not fit the processor's caches, so loops ask for them ahead."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from scheduler.policy.records import Table

AHEAD = 4  # rows
_LINE = 64  # bytes


def prefetch(table: Table[Any], row: int) -> None:
    """A hint, which changes no result."""


@overload(prefetch, jit_options={"_nrt": False, "forceinline": True})  # type: ignore[typeddict-unknown-key]
def _compiled(table, row):  # type: ignore[no-untyped-def]
    return lambda table, row: _fetch(table[row])


@intrinsic
def _fetch(_: Any, record: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, whole, whole, whole])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.bitcast(arguments[0], cgutils.voidptr_t)
        for offset in range(0, record.size + _LINE - 1, _LINE):
            builder.call(hint, [builder.gep(start, [whole(offset)]), whole(0), whole(3), whole(1)])

    return types.none(record), build
