"""The CEL expressions by which DRA classes and claims select devices."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from msgspec import field

from scheduler.kube import quantities
from scheduler.kube.records import Record

_BIND = re.compile(r"cel\.bind\(\s*(\w+)\s*,([^,]*),")  # a macro that the library lacks


class _Capacity(Record, frozen=True):
    value: str = "0"


class Device(Record, frozen=True):
    name: str = ""
    allow_multiple_allocations: bool = False
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # each value under its type
    capacity: dict[str, _Capacity] = field(default_factory=dict)


def may_select(expression: str, driver: str, device: Device) -> bool:
    """True also if the expression uses something that we do not have."""
    try:
        return _compiled(expression)(_as_variable(driver, device)) is not False
    except Exception:  # the library raises built-in types of every kind
        return True


def _quantity(text: str) -> float:
    return float(quantities.parse(text))


def _semver(text: str) -> list[int]:
    return [int(part) for part in text.partition("+")[0].split(".")]


def _as_variable(driver: str, device: Device) -> dict[str, Any]:
    def by_domain(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
        domains: dict[str, dict[str, Any]] = {driver: {}}
        for key, value in values.items():
            domain, _, name = key.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return domains

    attributes = {
        key: _semver(value) if kind == "version" and re.fullmatch(r"[\d.]+(\+.*)?", value) else value
        for key, typed in device.attributes.items()
        for kind, value in typed.items()
    }
    return {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": by_domain(attributes),
        "capacity": by_domain({key: _quantity(found.value) for key, found in device.capacity.items()}),
    }


@cache
def context() -> Any:
    import cel  # a quarter of a second, which clusters without DRA are spared

    kubernetes: dict[str, Callable[..., Any]] = {
        "quantity": _quantity,
        "semver": _semver,
        "compareTo": lambda this, other: (this > other) - (this < other),
        "isGreaterThan": lambda this, other: this > other,
        "isLessThan": lambda this, other: this < other,
        "asInteger": int,
    }
    return cel.Context(functions=cel.stdlib.EXTENSIONS["strings"] | kubernetes)


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Callable[[dict[str, Any]], Any]:
    import cel

    program = cel.compile(_BIND.sub(r"[\2].all(\1,", expression))

    def run(device: dict[str, Any]) -> Any:
        context().add_variable("device", device)
        return program.execute(context())

    return run
