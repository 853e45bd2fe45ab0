from pathlib import Path
from typing import Annotated

import typer


def command(
    budget: Annotated[
        str,
        typer.Option(help="quick (a few minutes of CPU), standard (about 25), or for a GPU large or paper."),
    ] = "quick",
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Networks behind each figure. By budget: 1, 3, 3 or 5.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="quadratic, sigmoid, projections, frames, shift or sizes. Repeat for more."),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(help="batch_task.csv or its folder. Default: the synthetic workload.")
    ] = None,
    sample: Annotated[float, typer.Option(help="The fraction of the trace's jobs to draw sizes from.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the problems and the networks.")] = 0,
    out: Annotated[Path, typer.Option(help="The folder for tables, plots and data.")] = Path("out/paper"),
) -> None:
    """Regenerate the CLSTM paper's experiments, beside its published figures. Uses a GPU if there is one."""
    from benchmarks.paper.run import run

    for text in run(budget, seeds, only or [], trace, sample, seed, out):
        print(text, flush=True)
