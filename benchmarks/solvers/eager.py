"""The network's PyTorch definition as a solver: the baseline of the compiled kernel, and its reference."""

import numpy as np
import torch

from allocator.certificate import certifying
from allocator.certificate.certifying import Sheet
from allocator.clstm import layout
from allocator.clstm.model import Model
from allocator.clstm.network import Network, certified
from allocator.clstm.tensors import Batch
from allocator.problems import Problems
from allocator.solvers.network import OnCpu

FEW = 4  # iterations: PyTorch cannot stop a node early, so it is quicker to leave more to the backstop


class InPyTorch(OnCpu):
    compiled, threads = False, 1

    def __init__(
        self, model: Model, iterations: int = layout.ITERATIONS, backstop: bool = True, device: str = "cpu"
    ) -> None:
        super().__init__(model, iterations, backstop)
        self.device, self._network = device, Network().to(device)
        self._network.load_state_dict({name: torch.tensor(tensor) for name, tensor in model.tensors.items()})

    @torch.no_grad()
    def propose(self, problems: Problems, sheet: Sheet) -> None:
        is_open = sheet.answers["state"] == certifying.OPEN
        if not is_open.any():
            return
        own, last_price = np.repeat(is_open, problems.counts), sheet.answers["price"][is_open]
        start = sheet.start[own] if len(sheet.start) else None
        batch = Batch(
            problems.take(np.flatnonzero(is_open)),
            start,
            last_price if last_price.any() else None,
            self.device,
        )
        states = self._network.iterates(batch, self.iterations)
        state = next(states)
        extra, bound, price = state.best_extra, state.bound, state.market.log_price.exp()
        done, used = torch.zeros_like(state.settling), torch.zeros_like(bound)
        if batch.last_price is not None:
            done = certified(batch, state) & (batch.last_price > 0)
        for state in states:
            finishing = certified(batch, state)
            extra = extra.where(
                batch.each(done), state.now.extra.where(batch.each(finishing), state.best_extra)
            )
            price = state.market.log_price.exp().where(~done & (finishing | (state.bound < bound)), price)
            bound, used, done = bound.where(done, state.bound), used + ~done, done | finishing
            if done.all():
                break
        found = (
            torch.stack((done, used, bound + batch.total(batch.at_floor), price / batch.spare)).cpu().numpy()
        )
        found[0] = np.where(found[0], certifying.CERTIFIED, certifying.PROPOSED)
        sheet.shares[own] = batch.shares(extra)
        for name, values in zip(("state", "iterations", "bound", "price"), found, strict=True):
            sheet.answers[name][is_open] = values
