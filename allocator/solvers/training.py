"""Train the tuned CLSTM on generated problems.

It sees no best shares or prices. Its loss is the gap that it leaves to a bound.
"""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from allocator import curves, model_files, scoring
from allocator.clstm import layout
from allocator.clstm.model import KIND, Model
from allocator.clstm.network import Network, newton_step
from allocator.clstm.tensors import Batch
from allocator.errors import UserError
from allocator.generating import generate
from allocator.model_files import ModelFile
from allocator.problems import Problems
from allocator.solvers import solve_batch

# The problems in one step. Sigmoids are the hardest, and `cluster` is what runs in production.
_MIX = {
    "paper-quadratic": 5,
    "paper-sigmoid": 12,
    "raw-quadratic": 5,
    "raw-sigmoid": 8,
    "node-sigmoid": 30,
    "node-mixed": 16,
    "node-concave": 4,
    "cluster": 24,
    "wild": 4,
}
_CHECKPOINT_KIND, _CHECKPOINT_STEPS = "clstm-checkpoint", 100
_LEARNING_RATE = 8e-3
_MOST_SIZES = 100_000
_SOFTNESS = 0.01  # iterates this near the best share its gradient


@dataclass(frozen=True)
class Settings:
    steps: int
    seed: int = 0
    sizes: str = "generated"  # or a digest of the job sizes trained on


def train(
    out: Path,
    steps: int,
    seed: int = 0,
    sizes: np.ndarray | None = None,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> dict[str, Any]:
    """Train, write the model to `out`, and return its scores. `sizes` are real job sizes, in machines.

    A run that was stopped carries on from `out`.checkpoint. On a CPU it ends with the weights that it would
    have had; on a GPU, which is used if there is one, sums have no fixed order.
    """
    if sizes is not None and not (len(sizes) and np.isfinite(sizes).all() and sizes.min() > 0):
        raise UserError("training needs at least one job size, and all must be positive")
    if out.is_dir():
        raise UserError(f"{out} is a folder: name the model file to write")
    model_files.own_file(out, KIND).check()
    settings = Settings(
        steps, seed, "generated" if sizes is None else hashlib.sha256(sizes.tobytes()).hexdigest()
    )
    if sizes is not None and len(sizes) > _MOST_SIZES:  # each step reads them all
        sizes = np.random.default_rng(seed).choice(sizes, _MOST_SIZES, replace=False)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    torch.set_num_threads(1)  # the tensors are too small to share out, and sums then have one order
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = Network().to(device)
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.98))
    for head in (network.price_head, network.job_head):
        head.register_forward_hook(_clip_each_gradient)

    for step in range(_resume(checkpoint, settings, network, optimizer), steps):
        if step % _CHECKPOINT_STEPS == 0:
            _save_checkpoint(checkpoint, settings, step, network, optimizer)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 20, 1, 1.5 * (1 - step / steps))
        loss = _loss(network, *_draw(np.random.default_rng([seed, step, 1]), sizes), device)
        optimizer.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5).isfinite():
            optimizer.step()
        on_step(step + 1, loss.item())

    tensors = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    scores = _score(Model(tensors), sizes)
    model_files.save(out, ModelFile(KIND, tensors, asdict(settings), scores))
    checkpoint.unlink(missing_ok=True)
    return scores


def _draw(random: np.random.Generator, sizes: np.ndarray | None) -> tuple[Problems, np.ndarray]:
    """Contended problems, and for some of them the shares of a moment ago."""

    def counts(count: int) -> np.ndarray:
        small, large = random.lognormal(2.3, 0.55, count), np.exp(random.uniform(3.5, np.log(512), count))
        return np.where(random.random(count) < 0.025, large, small).clip(1, 512).astype(int)

    def with_spare_scaled(problems: Problems, scale: np.ndarray) -> Problems:
        floors = problems.total(problems.floor)
        return replace(problems, capacity=floors + (problems.capacity - floors) * scale)

    problems = Problems.join(
        [generate(name, count, counts(count), random, sizes) for name, count in _MIX.items()]
    )
    squeezed = random.random(len(problems)) < 0.2
    problems = with_spare_scaled(problems, np.exp(random.uniform(-4, 0.7, len(problems)) * squeezed))
    columns = (
        problems.curve,
        problems.shape,
        problems.weight,
        problems.request,
        problems.floor,
        problems.ceiling,
    )
    wanted, floors = problems.total(curves.best_response(*columns, 0)), problems.total(problems.floor)
    problems = problems.take(
        np.flatnonzero((floors * (1 + 1e-9) < problems.capacity) & (problems.capacity < wanted))
    )

    jobs = len(problems.weight)
    before = with_spare_scaled(problems, random.lognormal(0, 0.15, len(problems)))
    drift = random.normal(size=jobs) * random.uniform(0, 0.3, len(problems))[problems.owner]
    start = solve_batch(replace(before, weight=before.weight * np.exp(drift)), "price").shares
    start[(random.random(jobs) < 0.1) | (random.random(len(problems)) < 0.65)[problems.owner]] = np.nan
    return problems, start


def _loss(network: Network, problems: Problems, start: np.ndarray, device: str = "cpu") -> Tensor:
    batch = Batch(problems, start, device=device)
    at_floors = batch.total(batch.at_floor)
    possible = torch.tensor(solve_batch(problems, "price").bound, device=device) - at_floors
    possible += 1e-9 * batch.total(batch.at_floor.abs()) + layout.TINY
    _, *states = network.iterates(batch, layout.ITERATIONS)

    # The best iterate so far counts most, which leaves the others free to explore.
    gap = (1 - torch.stack([state.now.gain for state in states]) / possible).clamp(min=0)
    softly_best = -_SOFTNESS * torch.logcumsumexp(-gap / _SOFTNESS, 0)
    best = gap.detach().cummin(0).values + softly_best - softly_best.detach()
    shares = (best + 0.01).log() + 0.15 * (gap + 0.03).log()

    bound = torch.stack([state.market.bound for state in states])
    price = ((bound / possible - 1).clamp(min=0) + 0.003).log()

    # On concave nodes even the lightest job counts: the price should clear, and each should sit at its knee.
    miss = torch.stack([state.now.extra - state.market.knee for state in states]) / (
        batch.width + layout.TINY
    )
    knees = 0.5 * (batch.total(miss**2) / batch.count + 1e-6).log()
    newton = torch.stack([newton_step(state.market) for state in states])
    log_price = torch.stack([state.market.log_price for state in states])
    clearing = -newton / ((newton.abs() + 0.02) * (newton.abs() + 0.1)) * (log_price - log_price.detach())
    concave = batch.total((~batch.concave).double()) == 0

    haste = 0.7 + 1.5 * 0.7 ** torch.arange(len(states), device=device)[:, None]  # a certified run stops
    return (haste * (shares + 0.3 * price + 0.3 * concave * (knees + clearing))).mean()


def _clip_each_gradient(head: torch.nn.Module, inputs: Any, outputs: Tensor) -> None:
    """Gradients through near-ties have a heavy tail; unclipped, a few jobs would drown the batch."""
    most = 6 / (sum(_MIX.values()) * layout.ITERATIONS)
    outputs.register_hook(
        lambda gradient: gradient / (gradient.norm(dim=1, keepdim=True) / most).clamp(min=1)
    )


def _score(model: Model, sizes: np.ndarray | None) -> dict[str, Any]:
    """The network's own share of the possible gain, on problems that it has not seen."""
    scores = {}
    for name in _MIX:
        problems = generate(name, 500, 10, 0, sizes)
        utility = solve_batch(problems, "clstm-raw", model=model).utility
        gain = scoring.gain(problems, utility, solve_batch(problems, "exact").utility)
        scores[name] = {"mean": round(float(gain.mean()), 5), "p5": round(float(np.percentile(gain, 5)), 5)}
    return scores


def _save_checkpoint(
    path: Path, settings: Settings, step: int, network: Network, optimizer: torch.optim.Optimizer
) -> None:
    tensors = {"step": np.array([step])}
    for name, parameter in network.named_parameters():
        tensors[name] = parameter.numpy(force=True)
        tensors |= {f"{name}/{key}": value.cpu().numpy() for key, value in optimizer.state[parameter].items()}
    model_files.save(path, ModelFile(_CHECKPOINT_KIND, tensors, asdict(settings)))


def _resume(path: Path, settings: Settings, network: Network, optimizer: torch.optim.Optimizer) -> int:
    """Load the checkpoint if there is one, and return the next step."""
    if not path.exists():
        return 0
    saved = model_files.load(path, _CHECKPOINT_KIND)
    if saved.settings != asdict(settings):
        raise UserError(f"{path} is from a run with {saved.settings}: repeat those settings, or delete it")
    tensors = {name: torch.tensor(array) for name, array in saved.tensors.items()}
    network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    moments = {
        place: {key.split("/")[1]: value for key, value in tensors.items() if key.startswith(f"{name}/")}
        for place, (name, _) in enumerate(network.named_parameters())
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": {k: v for k, v in moments.items() if v}})
    return int(saved.tensors["step"][0])
