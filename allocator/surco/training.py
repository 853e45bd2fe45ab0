"""Train a prior through the linear solver. No solutions are needed as labels."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from allocator.surco.derivatives import Derivative
from allocator.surco.methods import Instance, Prior


def train_prior(
    untrained: Prior,
    draw: Callable[[], Iterable[Instance]],
    derivative: Derivative,
    *,
    steps: int,
    rate: float,
    held_out: Callable[[], Sequence[Instance]],
    checks: int = 10,
) -> Prior:
    """Take one Adam step on each batch from `draw`. Returns the weights that did best on `held_out`,
    which makes its instances anew each time, since a solver may remember its last answer."""
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in untrained.weights.items()}
    optimiser = torch.optim.Adam(weights.values(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    checkpoints = []
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        for instance in draw():
            predicted = untrained.network(weights, _tensors(instance.features))
            costs = predicted.detach().double().numpy()
            solution = instance.solve(costs)
            slope = derivative(instance.solve, costs, solution, instance.objective(solution)[1])
            predicted.backward(torch.from_numpy(slope).to(predicted.dtype))
        optimiser.step()
        schedule.step()
        if step % max(1, steps // checks) == 0 or step == steps:
            arrays = {name: tensor.detach().numpy().copy() for name, tensor in weights.items()}
            checkpoints.append(Prior(untrained.network, arrays))
    return min(checkpoints, key=lambda checkpoint: mean_loss(checkpoint, held_out()))


def mean_loss(trained: Prior, instances: Sequence[Instance]) -> float:
    costs = (np.asarray(trained.network(trained.weights, one.features), float) for one in instances)
    return float(np.mean([one.objective(one.solve(c))[0] for one, c in zip(instances, costs, strict=True)]))


def _tensors(features: np.ndarray | tuple[np.ndarray, ...]) -> torch.Tensor | tuple[torch.Tensor, ...]:
    if isinstance(features, tuple):
        return tuple(torch.from_numpy(array) for array in features)
    return torch.from_numpy(features)
