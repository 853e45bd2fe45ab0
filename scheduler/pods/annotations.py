"""A pod's annotations, with the operator's defaults and caps."""

import difflib
import math
from collections.abc import Collection, Set
from functools import lru_cache
from typing import NamedTuple

from allocator import curves
from allocator.errors import UserError
from scheduler.config import Defaults, PodRules, Range
from scheduler.kube.quantities import parse
from scheduler.support import names

SETTINGS = (names.ALPHA, names.BETA, names.UTILITY, names.SHAPE, names.POINTS, names.WEIGHT)
MOST_POINTS = 64
LARGEST_GANG = 150_000  # as many pods as Kubernetes supports
_NOT_SETTINGS = (
    names.JOB,
    names.ORIGINAL,
    names.WOKEN,
    names.TAKEN,
    names.LOWERED,
    names.TERMS,
    names.HOLDS_NODE,
)


class Annotations(NamedTuple):
    alpha: float = 1.0
    beta: float = 1.0
    weight: float = 0.0  # 0 if the pod states none
    curve: int = curves.LOG
    shape: float = curves.DEFAULT_SHAPES[curves.LOG]
    points: tuple[tuple[float, float], ...] = ()  # of a measured curve: millicores and throughput
    explicit: bool = False  # the pod sets alpha or beta itself
    error: str = ""  # why the annotations cannot be used
    capped: str = ""  # which of them the operator's caps changed


def read_annotations(
    annotations: dict[str, str], rules: PodRules, defaults: Defaults | None = None
) -> Annotations:
    """`defaults` are a namespace's, in place of the operator's."""
    ours = [
        item
        for item in annotations.items()
        if item[0] not in _NOT_SETTINGS and item[0].startswith(names.PREFIX)
    ]
    return _read(tuple(ours), rules, defaults or rules.defaults)


@lru_cache(maxsize=256)
def _read(items: tuple[tuple[str, str], ...], rules: PodRules, default: Defaults) -> Annotations:
    given = dict(items)
    capped: list[str] = []

    def number(key: str, default: float, least: float, most: float, remedy: str, cap: Range) -> float:
        return read_number(key, given[key], least, most, remedy, cap, capped) if key in given else default

    caps, weight = rules.caps, 0.0
    try:
        # First, as the weight is the whole job's and counts beside any other mistake.
        weight = number(names.WEIGHT, 0.0, 1e-300, math.inf, "above 0, such as 2", caps.weight)
        if names.ENABLED in given:
            raise UserError(f"{names.ENABLED} is a label, not an annotation: move it")
        refuse_misspelt(given.keys(), (*SETTINGS, names.JOB, names.MIN_PODS))
        if not gang_size(size := given.get(names.MIN_PODS, "1")):
            raise UserError(
                f"{names.MIN_PODS} is {size[:40]!r}: set it to a whole number from 1 to {LARGEST_GANG}"
            )
        alpha = number(names.ALPHA, default.alpha, 0, 1, "from 0 to 1, such as 0.5", caps.alpha)
        beta = number(names.BETA, default.beta, 1, math.inf, "of 1 or more, such as 2", caps.beta)
        name = given.get(names.UTILITY, "measured" if names.POINTS in given else default.utility)
        name = name.strip().lower()
        if name not in caps.utility:
            raise UserError(f"{names.UTILITY} is {name[:40]!r}: set it to one of {', '.join(caps.utility)}")
        curve, points, shape = curves.IDS[name], _points(given, name), 0.0
        if not points:
            usual = default.shape if name == default.utility else None
            usual = curves.DEFAULT_SHAPES[curve] if usual is None else usual
            least, most = curves.SHAPE_RANGES[curve]
            remedy = f"from {least:g} to {most:g} for {name}, such as {usual:g}"
            shape = number(names.SHAPE, usual, least, most, remedy, getattr(caps.shape, name))
    except UserError as error:
        return Annotations(weight=weight, error=str(error))
    explicit = names.ALPHA in given or names.BETA in given
    return Annotations(alpha, beta, weight, curve, shape, points, explicit, capped="; ".join(capped))


def gang_size(text: str) -> int | None:
    try:
        size = float(text)
    except ValueError:
        return None
    return int(size) if 1 <= size <= LARGEST_GANG and size.is_integer() else None


def read_number(
    key: str, text: str, least: float, most: float, remedy: str, cap: Range, capped: list[str]
) -> float:
    """UserError outside `least` to `most`. If `cap` changes it, `capped` is told."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (least <= value <= most and math.isfinite(value)):
        raise UserError(f"{key} is {text[:40]!r}: set it to a number {remedy}")
    allowed = min(max(value, cap.min), cap.max)
    if allowed != value:
        capped.append(f"{key} is {value:g}, and this cluster allows {cap.min:g} to {cap.max:g}")
    return allowed


def refuse_misspelt(keys: Set[str], known: Collection[str]) -> None:
    for key in sorted(keys - set(known)):
        word, *words = (found.removeprefix(names.PREFIX).lower() for found in (key, *known))
        if meant := difflib.get_close_matches(word, words, n=1, cutoff=0.75):
            raise UserError(
                f"{key} is not an annotation of cpushare's: rename it to {names.PREFIX}{meant[0]}"
            )


def _points(given: dict[str, str], curve: str) -> tuple[tuple[float, float], ...]:
    text = given.get(names.POINTS)
    if curve != "measured":
        if text is not None:
            raise UserError(f"{names.POINTS} goes with a measured curve: remove it or {names.UTILITY}")
        return ()
    try:
        pairs = [pair.split(":") for pair in (text or "").strip().rstrip(",").split(",", MOST_POINTS)]
        return tuple((float(parse(cpu.strip()) * 1000), float(throughput)) for cpu, throughput in pairs)
    except (ValueError, OverflowError):
        raise UserError(
            f"{names.POINTS} is {(text or '')[:40]!r}: set it to at most {MOST_POINTS} pairs of CPU and"
            " throughput, such as '250m:40, 1:100, 2:130'"
        ) from None
