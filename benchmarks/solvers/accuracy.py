"""How near the solvers come to the optimum, on problems that they were not trained on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from allocator import scoring
from allocator.clstm.model import Model
from allocator.curves.formulas import SIGMOID
from allocator.errors import UserError
from allocator.formats import jsonl, records
from allocator.generating import SETS, generate
from allocator.problems import Problems, Status, offsets_of
from allocator.rounding import whole_shares
from allocator.solvers import solve_batch
from benchmarks import markdown

JOB_COUNTS = (10, 100, 500)
_HEADER = (
    "Set | Jobs | Raw: 1 iteration | 2 | 16 | 5th percentile | Gain"
    " | clstm | Needed | Won | Widest gap | Faults"
)


class _Known(records.ProblemSpec, kw_only=True):
    best_known: float


def on_generated(count: int, seed: int, sizes: np.ndarray | None, model: Model) -> Iterator[str]:
    yield markdown.header(_HEADER)
    for name in SETS:
        for jobs in JOB_COUNTS:
            problems = generate(name, count, jobs, seed, sizes)
            yield _row(name, problems, _optimum(problems), model)


def on_files(folder: Path, model: Model) -> Iterator[str]:
    """Score against the `best_known` of each line in the folder's .jsonl files."""
    paths = sorted(folder.glob("*.jsonl"))
    if not paths:
        raise UserError(f"{folder} has no .jsonl files")
    yield markdown.header(_HEADER)
    for path in paths:
        specs = [records.parse(text, _Known) for _, text in jsonl.read_lines(path)]
        jobs = records.job_columns([job for spec in specs for job in spec.jobs])
        if jobs.faults or not specs:
            raise UserError(f"{path}: {next(iter(jobs.faults.values()), 'no problems')}")
        offsets = offsets_of([len(spec.jobs) for spec in specs])
        problems = jobs.problems(np.array([spec.capacity for spec in specs]), offsets)
        yield _row(path.stem, problems, np.array([spec.best_known for spec in specs]), model, rounding=1e-4)


def with_mu_doubled(count: int, seed: int, sizes: np.ndarray | None, model: Model) -> Iterator[str]:
    yield markdown.header("Set | Jobs | Raw with μ to 10 | With μ to 20 | Cost")
    for name in ("paper-quadratic", "paper-sigmoid"):
        for jobs in JOB_COUNTS:
            usual, wider = (
                _raw_accuracy(generate(name, count, jobs, seed, sizes, mu), model) for mu in (10, 20)
            )
            yield markdown.row(name, jobs, usual, wider, usual - wider)


def untrained(count: int, seed: int, model: Model) -> Iterator[str]:
    """What the learning adds to the scaffold around it."""
    import torch

    from allocator.clstm.network import Network

    torch.manual_seed(seed)
    initial = Model({name: tensor.numpy() for name, tensor in Network().state_dict().items()})
    yield markdown.header("Set (10 jobs) | Untrained: raw | Backstop needed | Trained: raw | Backstop needed")
    for name in ("paper-quadratic", "paper-sigmoid", "node-sigmoid", "node-mixed", "cluster"):
        problems, cells = generate(name, count, 10, seed), []
        for weights in (initial, model):
            needed = solve_batch(problems, model=weights).statistics.backstop_needed
            cells += [_raw_accuracy(problems, weights), f"{needed / count:.0%}"]
        yield markdown.row(name, *cells)


def light_pods(count: int, seed: int, model: Model) -> Iterator[str]:
    """Every pod's share beside its exact one. Utility alone would not show a wrong share of a light pod."""
    yield markdown.header(
        "Pods | Start | Iterations | Backstop needed | Share error: mean | 99.9th percentile | Most"
    )
    for jobs in (20, 100, 500):
        problems = generate("cluster", count, jobs, seed)
        exact = solve_batch(problems, "exact").shares
        earlier = solve_batch(replace(problems, capacity=problems.capacity + 500), "exact")
        starts = {
            "cold": (),
            "shares": (earlier.shares,),
            "shares and price": (earlier.shares, earlier.price),
        }
        for label, start in starts.items():
            solutions = solve_batch(problems, "clstm", *start, model=model)
            error, counts = np.abs(solutions.shares - exact) / problems.request, solutions.statistics
            errors = (f"{value:.3%}" for value in (error.mean(), np.percentile(error, 99.9), error.max()))
            iterations = counts.iterations / max(count - counts.uncontended, 1)
            yield markdown.row(
                jobs, label, f"{iterations:.1f}", f"{counts.backstop_needed / count:.1%}", *errors
            )


def feasibility(total: int, seed: int, model: Model) -> Iterator[str]:
    """Hostile problems of 1 to 512 jobs; also in millicores, rounded."""
    random = np.random.default_rng(seed)
    faults, jobs = dict.fromkeys(("clstm-raw", "clstm", "clstm, rounded"), 0), 0
    for done in range(0, total, 10_000):
        count = min(10_000, total - done)
        sizes = np.minimum(1 + 3 * random.pareto(1.3, count), 512).astype(int)
        problems = generate("wild", count, sizes, random)
        jobs += sizes.sum()
        for solver in ("clstm-raw", "clstm"):
            found = solve_batch(problems, solver, model=model)
            unsound = (found.status != Status.OK) | ~(found.utility <= found.bound)
            faults[solver] += (scoring.infeasible(problems, found.shares) | unsound).sum()
        whole = replace(
            problems, floor=np.floor(1000 * problems.floor), ceiling=np.ceil(1000 * problems.ceiling)
        )
        whole.request, whole.capacity = 1000 * problems.request, np.ceil(1000 * problems.capacity)
        rounded = whole_shares(whole, solve_batch(whole, model=model).shares)
        faults["clstm, rounded"] += scoring.infeasible(whole, rounded).sum()
    yield markdown.header("Solver | Problems | Jobs | Infeasible answers")
    for solver, count in faults.items():
        yield markdown.row(solver, f"{total:,}", f"{jobs:,}", count)


def _optimum(problems: Problems) -> np.ndarray:
    exact = solve_batch(problems, "exact")
    return np.where(exact.status == Status.OK, exact.utility, exact.bound)


def _raw_accuracy(problems: Problems, model: Model) -> float:
    return scoring.accuracy(
        solve_batch(problems, "clstm-raw", model=model).utility, _optimum(problems)
    ).mean()


def _row(name: str, problems: Problems, best: np.ndarray, model: Model, rounding: float = 0.0) -> str:
    """Faults are answers that are infeasible, or whose bound is more than `rounding` below the best."""
    raws = [solve_batch(problems, "clstm-raw", model=model, iterations=most) for most in (1, 2, 16)]
    full = solve_batch(problems, model=model)
    accuracies = [scoring.accuracy(raw.utility, best) for raw in raws]
    concave = not (problems.curve == SIGMOID).any()
    return markdown.row(
        name,
        problems.counts.max(),
        *(accuracy.mean() for accuracy in accuracies),
        np.percentile(accuracies[-1], 5),
        scoring.gain(problems, raws[-1].utility, best).mean(),
        f"{scoring.accuracy(full.utility, best).mean():.5f}",
        f"{full.statistics.backstop_needed / len(problems):.0%}",
        f"{full.statistics.backstop_won / len(problems):.0%}",
        f"{1 - scoring.gain(problems, full.utility, full.bound).min():.5f}" if concave else "",
        sum(
            (scoring.infeasible(problems, found.shares) | (found.bound < best - rounding)).sum()
            for found in (*raws, full)
        ),
    )
