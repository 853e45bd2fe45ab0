"""Run the network's PyTorch definition on any device, with the contract of `fused.run`."""

import functools

import numpy as np
import torch

from allocator import certifying
from allocator.clstm.model import Model
from allocator.clstm.network import Network, certified
from allocator.clstm.tensors import Batch
from allocator.problems import Problems


@functools.lru_cache(4)
def network_of(model: Model, device: str) -> Network:
    network = Network()
    network.load_state_dict({name: torch.tensor(tensor) for name, tensor in model.tensors.items()})
    return network.to(device)


@torch.no_grad()
def run(
    problems: Problems,
    shares: np.ndarray,
    answers: np.ndarray,
    start: np.ndarray | None,
    iterations: int,
    network: Network,
) -> None:
    """Propose shares for each OPEN problem. If the device fails, nothing has been written."""
    is_open = answers["state"] == certifying.OPEN
    if not is_open.any():
        return
    own = is_open[problems.owner]
    device = str(network.job_head.weight.device)
    batch = Batch(problems.take(np.flatnonzero(is_open)), None if start is None else start[own], device)
    states = network.iterates(batch, iterations)
    state = next(states)
    extra, bound, price = state.best_extra, state.bound, state.market.log_price.exp()
    done, used = torch.zeros_like(state.settling), torch.zeros_like(bound)
    for state in states:
        finishing = certified(batch, state)
        extra = extra.where(batch.each(done), state.now.extra.where(batch.each(finishing), state.best_extra))
        price = state.market.log_price.exp().where(~done & (finishing | (state.bound < bound)), price)
        bound, used, done = bound.where(done, state.bound), used + ~done, done | finishing
        if done.all():
            break
    found = torch.stack([done, used, bound + batch.total(batch.at_floor), price / batch.spare]).cpu().numpy()
    shares[own] = batch.shares(extra)
    found[0] = np.where(found[0], certifying.CERTIFIED, certifying.PROPOSED)
    for name, values in zip(("state", "iterations", "bound", "price"), found, strict=True):
        answers[name][is_open] = values
