"""How much memory a replay may still take. Past that the kernel would kill it without a word."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from allocator.errors import UserError

ADVICE = "choose a window with --start and --duration, or a smaller --sample"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> float:
    """Bytes, within the machine's memory, the container's limit and `ulimit -v`."""
    used, room = psutil.Process().memory_info(), [psutil.virtual_memory().available]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(limit - used.vms)
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such cgroup, or it says "max"
            room.append(int(Path(path).read_text()) - used.rss)
    return max(min(room), 0)


def require(pods: float, bytes_each: float) -> None:
    if pods * bytes_each > (room := available()):
        raise UserError(
            f"{pods:,.0f} pods need at least {pods * bytes_each / 1e9:.1f} GB of memory, "
            f"and {room / 1e9:.1f} GB are free; {ADVICE}"
        )


@contextmanager
def advising() -> Iterator[None]:
    """For what `require` could not foresee."""
    try:
        yield
    except MemoryError:
        raise UserError(f"memory ran out; {ADVICE}") from None
