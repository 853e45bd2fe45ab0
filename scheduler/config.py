"""The operator's YAML file. Every key has a default, and every mistake is reported with its key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, field

from allocator import curves
from allocator.errors import UserError
from allocator.problems import DEFAULT_ALPHA
from scheduler.policy import Settings
from scheduler.producers import Producer

VERSION = 1
LARGEST_FILE = 1 << 20
Amount = Annotated[float, Meta(ge=0, le=1e6)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel", cache_hash=True):
    pass


class Range(Section, frozen=True):
    min: Amount
    max: Amount

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")


def _within(key: str, cap: Range, least: float, most: float) -> None:
    if cap.min < least or cap.max > most:
        raise ValueError(f"{key} must lie between {least:g} and {most:g}")


class _Shapes(Section, frozen=True):
    def __post_init__(self) -> None:
        for curve in curves.FORMULAS:
            _within(curve.name, getattr(self, curve.name), *curve.shape_range)


ShapeCaps: Any = msgspec.defstruct(
    "ShapeCaps",
    [(curve.name, Range, Range(*curve.pod_range)) for curve in curves.FORMULAS],
    bases=(_Shapes,),
    module=__name__,
    frozen=True,
)


class Caps(Section, frozen=True):
    """What annotations may ask for."""

    alpha: Range = Range(0.05, 1)
    beta: Range = Range(1, 4)
    weight: Range = Range(0.01, 100)
    utility: tuple[str, ...] = tuple(curves.NAMES)
    shape: ShapeCaps = ShapeCaps()

    def __post_init__(self) -> None:
        _within("alpha", self.alpha, 0, 1)
        _within("beta", self.beta, 1, 1000)
        _within("weight", self.weight, 1e-6, 1e6)
        for name in set(self.utility) - set(curves.NAMES):
            raise ValueError(f"utility has {name!r}, which is not one of {', '.join(curves.NAMES)}")


class Defaults(Section, frozen=True):
    """For pods without annotations."""

    alpha: float = DEFAULT_ALPHA
    beta: float = 1.0
    utility: str = "log"
    shape: float | None = None


class PodRules(Section, frozen=True):
    defaults: Defaults = Defaults()
    caps: Caps = Caps()
    tiny_millicores: Annotated[int, Meta(ge=1)] = 100
    sidecars: tuple[str, ...] = (
        "istio-proxy",
        "linkerd-proxy",
        "envoy-sidecar",
        "consul-dataplane",
        "daprd",
        "vault-agent",
        "cloud-sql-proxy",
        "wait",  # Argo Workflows' executor
    )
    producers: tuple[Producer, ...] = ()  # ahead of our own table

    def __post_init__(self) -> None:
        for key in ("alpha", "beta"):
            value, cap = getattr(self.defaults, key), getattr(self.caps, key)
            if not cap.min <= value <= cap.max:
                raise ValueError(
                    f"defaults.{key} is {value:g}, outside caps.{key} ({cap.min:g} to {cap.max:g})"
                )
        if self.defaults.utility not in self.caps.utility:
            raise ValueError(f"defaults.utility must be one of caps.utility ({', '.join(self.caps.utility)})")
        try:
            curves.named(self.defaults.utility, self.defaults.shape)
        except UserError as error:
            raise ValueError(f"defaults.utility and defaults.shape: {error}") from None


class Namespaces(Section, frozen=True):
    allow: tuple[str, ...] = ("*",)
    weights: dict[str, Annotated[float, Meta(ge=1e-6, le=1e6)]] = {}


class PoolToleration(Section, frozen=True):
    key: Annotated[str, Meta(min_length=1)]
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def __post_init__(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ValueError("a toleration with the operator Exists takes no value")


class NodePool(Section, frozen=True):
    """Nodes set aside for cpushare's pods."""

    labels: dict[str, str] = {}
    tolerations: tuple[PoolToleration, ...] = ()


class Autoscalers(Section, frozen=True):
    max_pods: Annotated[int, Meta(ge=0, le=10_000)] = 1000  # waiting pods that placeholders stand for
    hold_nodes: bool = True


class Config(Section, frozen=True):
    version: int = VERSION
    pods: PodRules = PodRules()
    namespaces: Namespaces = field(default_factory=Namespaces)
    node_pool: NodePool = field(default_factory=NodePool)
    policy: Settings = field(default_factory=Settings)
    autoscalers: Autoscalers = Autoscalers()
    measured_use_seconds: Amount = 15.0
    events_per_second: Amount = 10.0
    waiting_events_per_second: Amount = 400.0


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    with path.open("rb") as file:
        text = file.read(LARGEST_FILE + 1)
    if len(text) > LARGEST_FILE:
        raise UserError(f"{path} is larger than 1 MiB, so it cannot be a config")
    try:
        given = yaml.load(text, _Loader) or {}
        if isinstance(given, dict) and given.get("version", VERSION) not in (VERSION, str(VERSION)):
            raise UserError(
                f"{path} has format version {given['version']!r}, and this cpushare reads only"
                f" version {VERSION}"
            )
        return msgspec.convert(_over(given, msgspec.to_builtins(Config())), Config, strict=False)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    except msgspec.ValidationError as error:
        problem, key = re.fullmatch(r"(.*?)(?: - at `(?:key` in `)?\$\.?(.*)`)?", str(error), re.S).groups()  # type: ignore[union-attr]
        problem = problem.replace("Object contains unknown field", "unknown key")
        raise UserError(f"{path}: {key + ': ' if key else ''}{problem}") from None


def _over(given: object, default: object) -> object:
    """Fill in what is left out, and sections left empty, so that a range may give only its max."""
    if isinstance(given, dict) and isinstance(default, dict):
        return default | {key: _over(value, default.get(key)) for key, value in given.items()}
    return default if given is None and isinstance(default, dict) else given


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """PyYAML would let the second of two equal keys win, silently."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value} is there twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}
