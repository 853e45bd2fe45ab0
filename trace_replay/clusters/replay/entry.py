"""How a replay tells `cpushare serve`, in another process, which policy to run."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from scheduler.policy import Settings
from trace_replay.contenders import Contender
from trace_replay.simulator import ALPHA, BETA
from trace_replay.simulator.node_model import Latencies


@dataclass(frozen=True)
class Entry:
    """A policy, and the terms on which it runs."""

    contender: Contender
    speed: float
    settings: Settings = field(default_factory=Settings)
    latencies: Latencies = field(default_factory=Latencies)
    alpha: float = ALPHA
    beta: float = BETA

    def flags(self) -> list[str]:
        spec, solver = self.contender.spec, self.contender.solver
        return [f"--strategy={spec}", f"--solver={solver}", f"--time-scale={self.speed}"]

    def config(self) -> dict[str, Any]:
        """Every pod is elastic from alpha to beta, as in the simulator."""
        usual = msgspec.to_builtins(Settings())
        pods = {
            "defaults": {"alpha": self.alpha, "beta": self.beta},
            "caps": {"alpha": {"min": self.alpha}, "beta": {"max": self.beta}},
            "tinyMillicores": 1,
        }
        policy = {
            key: value for key, value in msgspec.to_builtins(self.settings).items() if value != usual[key]
        }
        no_autoscalers = {"maxPods": 0, "holdNodes": False}  # or a real one would buy nodes for virtual pods
        return {"pods": pods, "policy": policy, "autoscalers": no_autoscalers, "eventsPerSecond": 0}
