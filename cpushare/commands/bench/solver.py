from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from allocator.errors import UserError


class Table(StrEnum):
    peers = "peers"
    sizes = "sizes"
    replay = "replay"
    file = "file"
    effort = "effort"
    devices = "devices"


def command(
    only: Annotated[Table | None, typer.Option(help="Print just this table.")] = None,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes in the batch that the peers solve.")] = 5000,
    lines: Annotated[int, typer.Option(min=1, help="Lines in the file for `cpushare solve`.")] = 100_000,
    trace: Annotated[Path | None, typer.Option(help="Replay this trace, not the synthetic one.")] = None,
    sample: Annotated[float, typer.Option(help="The part of its jobs to replay.")] = 1.0,
    plot: Annotated[Path | None, typer.Option(help="Draw utility against time in this new image.")] = None,
) -> None:
    """Time the CLSTM beside PyTorch, SLSQP, IPOPT and price search; on a GPU too, if there is one."""
    if plot and plot.exists():
        raise UserError(f"{plot} exists: delete it, or name another file")

    from benchmarks.solvers import devices, effort, solve_command
    from benchmarks.solvers import speed as solver

    tables = (
        solver.batches(nodes),
        solver.sizes(),
        solver.replayed(trace, sample),
        solve_command.run(lines, solver.SEED),
        effort.run(plot, solver.SEED),
        devices.run(nodes, solver.SEED),
    )
    for name, table in zip(Table, tables, strict=True):
        if only in (None, name):
            for line in table:
                print(line, flush=True)
            print()
