from enum import StrEnum
from typing import Annotated

import typer


class Table(StrEnum):
    peers = "peers"
    sizes = "sizes"
    file = "file"
    graphs = "graphs"


def command(
    only: Annotated[Table | None, typer.Option(help="Print just this table.")] = None,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes in the batch that the peers solve.")] = 5000,
    lines: Annotated[int, typer.Option(min=1, help="Lines in the file for `cpushare solve`.")] = 100_000,
    compiled: Annotated[
        bool, typer.Option("--torch-compile", help="Add torch.compile; takes minutes.")
    ] = False,
) -> None:
    """Time the CLSTM beside PyTorch, SLSQP, IPOPT and price search; on CUDA too, if there is one."""
    from benchmarks import graphs, solve_command, solver

    tables = (
        solver.batches(nodes),
        solver.sizes(),
        solve_command.run(lines, solver.SEED),
        graphs.run(nodes, solver.PODS, solver.FEW, compiled, solver.SEED),
    )
    for name, table in zip(Table, tables, strict=True):
        if only in (None, name):
            for line in table:
                print(line, flush=True)
            print()
