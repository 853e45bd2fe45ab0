"""Resource quantities, read as Kubernetes reads them: exactly, and rounded up."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE]?))", re.ASCII)
# The API server accepts a request of 1e30 cores. Capped here, a million such pods still add up in 64 bits.
LARGEST = 2**40
MOST_BYTES = 2**45  # 32 TiB; the same for a quarter of a million pods


def parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 250m, 2 or 1Gi")
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** max(-99, min(99, int(exponent))) if exponent else _SUFFIXES[suffix]
    if len(number) > 64:  # Kubernetes takes any number of digits, and Python's integers do not
        number = repr(min(float(number), 1e99))
    return Fraction(number) * scale


@lru_cache(maxsize=4096)
def millicores(text: str) -> int:
    return min(math.ceil(parse(text) * 1000), LARGEST)


@lru_cache(maxsize=4096)
def memory_bytes(text: str) -> int:
    return min(math.ceil(parse(text)), MOST_BYTES)


@lru_cache(maxsize=1024)
def count(text: str) -> int:
    return min(math.ceil(parse(text)), 2**62)


def cpu_text(share: int) -> str:
    """Millicores as the API server would print them."""
    return f"{share}m" if share % 1000 else str(share // 1000)
