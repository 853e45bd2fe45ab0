from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

command = typer.Typer(help="Compare the placement methods.", no_args_is_help=True, rich_markup_mode=None)

Trace = Annotated[Path | None, typer.Option(help="A trace's folder. Without it, the input is synthetic.")]
Instances = Annotated[int, typer.Option(min=1, help="Problems for each of the three settings.")]
Seed = Annotated[int, typer.Option(min=0)]


@command.command()
def small(trace: Trace = None, instances: Instances = 30, seed: Seed = 0) -> None:
    """The gap to the optimum, by enumeration, for 10 pods on 3 nodes."""
    from benchmarks.placement import problems

    _show(problems.against_optimum(problems.read_sizes(trace), instances, seed))


@command.command()
def large(
    trace: Trace = None,
    pods: Annotated[int, typer.Option(min=1, max=5000)] = 200,
    nodes: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    instances: Instances = 8,
    seed: Seed = 0,
) -> None:
    """The gap to the best known placement, at equal time."""
    from benchmarks.placement import problems

    _show(problems.at_equal_time(problems.read_sizes(trace), pods, nodes, instances, seed))


@command.command()
def replay(
    trace: Trace = None,
    sample: Annotated[float, typer.Option(help="The fraction of the jobs.")] = 1.0,
    duration: Annotated[float | None, typer.Option(help="Seconds of the trace.")] = None,
    load: float = 1.4,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Job completion times in the simulator, with each planner and with none."""
    from benchmarks.placement.replay import compare

    _show(compare(trace, sample, duration, load, seeds))


@command.command()
def train(
    out: Annotated[Path, typer.Argument(help="The model file to write.")],
    steps: Annotated[int, typer.Option(min=1)] = 1500,
    seed: Seed = 0,
) -> None:
    """Train a prior as the shipped one was, for `cpushare place --model`."""
    from allocator.surco.placement import training

    training.train(out, steps, seed)


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)
