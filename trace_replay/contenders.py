"""From the names given to `--policy` to what is run."""

import math
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from allocator.errors import UserError
from allocator.solvers import SOLVERS
from scheduler.policy.strategy import Strategy, Switches, load_strategy
from trace_replay.baselines import Fair, FairStatic, Fifo, RightSized, Stock, scaled
from trace_replay.workload import Ints


class Baseline(NamedTuple):
    strategy: Callable[..., Strategy]
    ratios: tuple[float, ...] = ()  # that it tries
    most: float = 1  # that a user may ask for


RATIOS = (0.25, 0.5, 0.75)
BASELINES = {
    "stock": Baseline(Stock),
    "overcommit": Baseline(Stock, RATIOS),
    "fair": Baseline(Fair),
    "fair-overcommit": Baseline(Fair, RATIOS),
    "right-sized": Baseline(RightSized, (1.0, 1.15), 10),
    "fair-static": Baseline(FairStatic, (0.03, 0.06, 0.12)),
    "fifo": Baseline(Fifo),
}
ABLATIONS = {f"{switch}=off": switch for switch in Switches._fields}
POLICIES = ("cpushare", *BASELINES, "unlimited")


@dataclass(frozen=True)
class Contender:
    """One way to run a workload: `stock`, `overcommit:0.5`, `cpushare:exact`, `file.py:Class`, ..."""

    spec: str
    source: bytes | None = field(default=None, compare=False, repr=False)  # of file.py, when it was chosen

    @property
    def family(self) -> str:
        """One of POLICIES, or else the user's file or module."""
        return self.spec.rpartition(":")[0] or self.spec

    @property
    def _variant(self) -> str:
        return self.spec[len(self.family) + 1 :]

    @property
    def is_baseline(self) -> bool:
        return self.family in BASELINES

    @property
    def ratio(self) -> float | None:
        return float(self._variant) if self.is_baseline and self._variant else None

    @property
    def solver(self) -> str:
        return self._variant if self.family == "cpushare" and self._variant in SOLVERS else "clstm"

    @property
    def uses_kube_scheduler(self) -> bool:
        """Whether the default scheduler alone can run it, given requests scaled by the ratio."""
        return self.family in ("stock", "overcommit")

    @property
    def from_file(self) -> bool:
        return self.family not in POLICIES

    def requests(self, requests: Ints) -> Ints:
        """What pods ask for when the default scheduler runs this baseline."""
        return scaled(requests, self.ratio or 1.0)

    def strategy(self) -> Strategy:
        if self.family == "cpushare":
            strategy = Strategy()
            if self._variant in ABLATIONS:
                setattr(strategy, ABLATIONS[self._variant], False)
            return strategy
        if self.is_baseline:
            kind = BASELINES[self.family].strategy
            return kind(self.ratio) if self.ratio else kind()
        path = Path(self.family)
        if self.source is None or (path.is_file() and path.read_bytes() == self.source):
            return load_strategy(self.spec)
        # We are on another machine, or the file was edited during the sweep.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, path.name)
            copy.write_bytes(self.source)
            return load_strategy(f"{copy}:{self._variant}")

    def explain(self, error: BaseException) -> str:
        """One line on why a run failed, which points into the user's own file if that is the cause."""
        if isinstance(error, UserError):
            return str(error)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).name == Path(self.family).name] or frames
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        return f"{type(error).__name__}: {error}{place}"


UNLIMITED = Contender("unlimited")


def choose(names: Sequence[str]) -> dict[str, list[Contender]]:
    """Each policy's contenders, of which the best is reported. No names means all the built-in policies."""
    chosen: dict[str, list[Contender]] = {}
    for name in names or POLICIES:
        if name == "cpushare:all":
            chosen |= choose([f"cpushare:{solver}" for solver in SOLVERS])
        elif name == "cpushare:each=off":
            chosen |= choose(["cpushare", *(f"cpushare:{ablation}" for ablation in ABLATIONS)])
        elif name in BASELINES and BASELINES[name].ratios:
            chosen[name] = [Contender(f"{name}:{ratio:g}") for ratio in BASELINES[name].ratios]
        else:
            chosen[name] = [_checked(name)]
    return chosen


def _checked(name: str) -> Contender:
    family, _, variant = name.rpartition(":")
    if name in POLICIES or (family == "cpushare" and variant in (*SOLVERS, *ABLATIONS)):
        return Contender(name)
    if family == "cpushare" and "=" in variant:
        raise UserError(f"--policy {name}: choose from {', '.join(ABLATIONS)}, or each=off")
    if family == "cpushare":
        raise UserError(f"--policy {name}: the solvers are {', '.join(SOLVERS)}, or all")
    if family in BASELINES and BASELINES[family].ratios:
        most = BASELINES[family].most
        try:
            ratio = float(variant)
        except ValueError:
            ratio = math.nan
        if not 0 < ratio <= most:
            raise UserError(f"--policy {name}: the ratio must be a number above 0 and at most {most}")
        return Contender(f"{family}:{ratio:g}")
    if not family or family in POLICIES:
        raise UserError(f"unknown policy {name!r}: choose from {', '.join(POLICIES)}, or give FILE.py:Class")
    try:
        load_strategy(name)  # so that a mistake shows before the runs
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"--policy {name}: {Contender(name).explain(error)}") from error
    return Contender(name, Path(family).read_bytes() if family.endswith(".py") else None)
