"""Run the network's PyTorch definition on any device, with the contract of `fused.run`."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from allocator.certificate import certifying
from allocator.clstm.model import Model
from allocator.clstm.network import Network, certified
from allocator.clstm.tensors import Batch
from allocator.problems import Problems


@functools.lru_cache(4)
def network_of(model: Model, device: str) -> Network:
    network = Network()
    network.load_state_dict({name: torch.tensor(tensor) for name, tensor in model.tensors.items()})
    return network.to(device)


class Progress(NamedTuple):
    """Each node's answer so far."""

    extra: Tensor  # for each job
    bound: Tensor
    price: Tensor
    used: Tensor  # iterations
    done: Tensor


@torch.no_grad()
def progress(batch: Batch, network: Network, iterations: int) -> Iterator[Progress]:
    """Yield after each iteration. Nothing here waits for the device, so a CUDA graph can hold it."""
    states = network.iterates(batch, iterations)
    state = next(states)
    extra, bound, price = state.best_extra, state.bound, state.market.log_price.exp()
    done, used = torch.zeros_like(state.settling), torch.zeros_like(bound)
    for state in states:
        finishing = certified(batch, state)
        extra = extra.where(batch.each(done), state.now.extra.where(batch.each(finishing), state.best_extra))
        price = state.market.log_price.exp().where(~done & (finishing | (state.bound < bound)), price)
        bound, used, done = bound.where(done, state.bound), used + ~done, done | finishing
        yield Progress(extra, bound, price, used, done)


def run(
    problems: Problems,
    shares: np.ndarray,
    answers: np.ndarray,
    start: np.ndarray | None,
    iterations: int,
    network: Network,
    stragglers: int = 0,
) -> None:
    """Propose shares for the OPEN problems. If the device fails, nothing has been written.

    An iteration costs the same however few nodes need it. So once those have at most `stragglers` jobs,
    they are left OPEN, for the CPU.
    """
    is_open = answers["state"] == certifying.OPEN
    if not is_open.any():
        return
    own = np.repeat(is_open, problems.counts)
    device = str(network.job_head.weight.device)
    batch = Batch(problems.take(np.flatnonzero(is_open)), None if start is None else start[own], device)
    unfinished = certifying.PROPOSED
    for taken, last in enumerate(progress(batch, network, iterations), 1):
        if taken < iterations and (batch.count * ~last.done).sum() <= stragglers:
            unfinished = certifying.OPEN
            break
    figures = (last.done, last.used, last.bound + batch.total(batch.at_floor), last.price / batch.spare)
    found = torch.stack(figures).cpu().numpy()
    shares[own] = batch.shares(last.extra)
    found[0] = np.where(found[0], certifying.CERTIFIED, unfinished)
    for name, values in zip(("state", "iterations", "bound", "price"), found, strict=True):
        answers[name][is_open] = values
