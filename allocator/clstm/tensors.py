"""A batch of problems as PyTorch tensors, free of units.

A job's `extra` is its share above its floor, as a part of the node's spare capacity; so a node's extras sum
to at most 1. Its `gain` is its utility above that at its floor. Jobs lie in one row, sorted by curve.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from allocator.curves.formulas import FORMULAS, MEASURED, SIGMOID
from allocator.curves.jobs import LEAST_RATE
from allocator.problems import Problems


class _Measured:
    """Measured curves, with the methods of a `Formula`."""

    def __init__(self, rows: np.ndarray, lowest: Tensor, highest: Tensor) -> None:
        self.z, self.values = (
            torch.tensor(rows[name].copy(), device=lowest.device) for name in ("z", "value")
        )
        self.slopes = self.values.diff() / self.z.diff()
        self.corners = self.z.clamp(lowest[:, None], highest[:, None])
        self.corner_values = self._on_segment(self.corners)[0]

    def _on_segment(self, z: Tensor) -> tuple[Tensor, Tensor]:
        start = torch.searchsorted(self.z, z, right=True) - 1
        slope = self.slopes.gather(1, start)
        return self.values.gather(1, start) + slope * (z - self.z.gather(1, start)), slope

    def value(self, z: Tensor, _: Tensor) -> Tensor:
        return self._on_segment(z[:, None])[0][:, 0]

    def slope(self, z: Tensor, _: Tensor) -> Tensor:
        return self._on_segment(z[:, None])[1][:, 0]

    def knee(self, rate: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        best = (self.corner_values - rate[:, None] * self.corners).argmax(1, keepdim=True)
        return self.corners.gather(1, best)[:, 0], torch.zeros_like(rate)


class Batch:
    """Problems that each have capacity to spare, and more demand than that."""

    def __init__(
        self,
        problems: Problems,
        start: np.ndarray | None = None,
        price: np.ndarray | None = None,
        device: str = "cpu",
    ) -> None:
        order = np.argsort(problems.curve.astype(np.int8), kind="stable")
        self.order = torch.from_numpy(order).to(device)

        def column(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device).index_select(0, self.order)

        self.nodes = len(problems)
        self.owner, curve = column(problems.owner), column(problems.curve)
        self.floor, self.weight, request = map(column, (problems.floor, problems.weight, problems.request))
        self.count = self.total(torch.ones_like(request))
        self.spare = torch.from_numpy(problems.capacity).to(device) - self.total(self.floor)
        spare = self.each(self.spare)
        self.scale, self.lowest = spare / request, self.floor / request  # z = lowest + scale · extra
        self.start = None if start is None else (column(start) - self.floor) / spare
        self.last_price = None if price is None else torch.tensor(price, device=device) * self.spare

        self.sizes = np.bincount(problems.curve, minlength=MEASURED + 1).tolist()
        self.shapes = column(problems.shape).split(self.sizes)
        rows = problems.table.rows[problems.shape[problems.curve == MEASURED].astype(int)]
        tail = slice(len(request) - len(rows), None)
        self.concave = (curve != SIGMOID) | (self.floor >= request)
        self.concave[tail] = torch.tensor(rows["concave"].copy(), device=device)

        # No job can take more than all. A concave one may ask for more, or its price would not show.
        reach = torch.minimum((column(problems.ceiling) - self.floor) / spare, 1.0 + self.concave)
        highest = self.lowest + self.scale * reach
        self.curves: list[Any] = [*FORMULAS, _Measured(rows, self.lowest[tail], highest[tail])]
        peak = self.knee(torch.zeros_like(reach))[0].clamp(min=0).minimum(reach)
        self.width = reach.where(curve == SIGMOID, peak)
        self.at_floor = self.weight * torch.cat(self._ask("value", self.lowest))

    def total(self, per_job: Tensor) -> Tensor:
        """Sum over each node's jobs, which lie along the last axis."""
        return per_job.new_zeros(*per_job.shape[:-1], self.nodes).index_add_(-1, self.owner, per_job)

    def least(self, per_job: Tensor) -> Tensor:
        """Mark each node's first job with the least finite value."""

        def is_least(values: Tensor) -> Tensor:
            least = values.new_full((self.nodes,), torch.inf).scatter_reduce_(0, self.owner, values, "amin")
            return (values == self.each(least)) & values.isfinite()

        places = torch.arange(len(per_job), dtype=per_job.dtype, device=per_job.device)
        return is_least(places.where(is_least(per_job), torch.inf))

    def each(self, per_node: Tensor) -> Tensor:
        """Give each job its node's value."""
        return per_node.index_select(0, self.owner)

    def gain(self, extra: Tensor) -> Tensor:
        return self.weight * torch.cat(self._ask("value", self.lowest + self.scale * extra)) - self.at_floor

    def marginal(self, extra: Tensor) -> Tensor:
        return self.weight * self.scale * torch.cat(self._ask("slope", self.lowest + self.scale * extra))

    def knee(self, price: Tensor) -> tuple[Tensor, Tensor]:
        """The unclipped extra at which `marginal` falls to each job's price, and its give."""
        rate = (price / (self.weight * self.scale)).clamp(min=LEAST_RATE)
        z, give = (torch.cat(parts) for parts in zip(*self._ask("knee", rate), strict=True))
        return (z - self.lowest) / self.scale, give / self.scale

    def shares(self, extra: Tensor) -> np.ndarray:
        """Shares in the problems' own unit and order."""
        shares = self.floor + self.each(self.spare) * extra
        return torch.empty_like(shares).index_copy_(0, self.order, shares).cpu().numpy()

    def _ask(self, question: str, argument: Tensor) -> list[Any]:
        parts = zip(self.curves, argument.split(self.sizes), self.shapes, strict=True)
        return [getattr(curve, question)(part, shape) for curve, part, shape in parts if len(shape)]
