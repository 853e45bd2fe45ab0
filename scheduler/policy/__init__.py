"""The scheduler's decisions, with no I/O and no clock: the simulator and `serve` run the same code."""

from scheduler.policy.policy import Plan, Policy
from scheduler.policy.settings import Settings
from scheduler.policy.shares.batches import Batch
from scheduler.policy.strategy import Strategy

__all__ = ["Batch", "Plan", "Policy", "Settings", "Strategy"]
