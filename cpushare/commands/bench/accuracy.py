from pathlib import Path
from typing import Annotated

import typer

from cpushare.commands.train import job_sizes


def command(
    problems: Annotated[int, typer.Option(min=1, help="Problems in each row.")] = 300,
    seed: Annotated[int, typer.Option(min=0)] = 2027,
    trace: Annotated[Path | None, typer.Option(help="Draw job sizes from this trace.")] = None,
    files: Annotated[
        Path | None, typer.Option(help="Instead, score a folder of .jsonl with `best_known`.")
    ] = None,
    hostile: Annotated[
        int, typer.Option(min=0, help="Instead, check feasibility on this many problems.")
    ] = 0,
    model: Annotated[Path | None, typer.Option(help="A model from `cpushare train`.")] = None,
) -> None:
    """Score the CLSTM against the global optimum. Prints Markdown tables."""
    from allocator.clstm import model as models
    from benchmarks.solvers import accuracy

    weights, sizes = models.load(model) if model else models.default(), job_sizes(trace)
    if files:
        tables = [accuracy.on_files(files, weights)]
    elif hostile:
        tables = [accuracy.feasibility(hostile, seed, weights)]
    else:
        tables = [
            accuracy.on_generated(problems, seed, sizes, weights),
            accuracy.with_mu_doubled(problems, seed, sizes, weights),
            accuracy.light_pods(problems, seed, weights),
            accuracy.untrained(problems, seed, weights),
        ]
    for table in tables:
        for line in table:
            print(line, flush=True)
        print()
