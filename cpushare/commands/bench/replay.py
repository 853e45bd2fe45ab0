from pathlib import Path
from typing import Annotated

import typer


def command(
    trace: Annotated[
        Path | None,
        typer.Option(help="Replay a tenth of this trace, then all. Default: a synthetic workload."),
    ] = None,
    pods: Annotated[int, typer.Option(min=100, help="In the smaller synthetic workload.")] = 30_000,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", show_default="stock and cpushare")
    ] = None,
    load: Annotated[float, typer.Option(help="Requested CPU over capacity.")] = 1.4,
    pods_per_node: Annotated[int | None, typer.Option(min=1, show_default="110")] = None,
) -> None:
    """Time the simulator and the report, on a workload and on one ten times larger."""
    from benchmarks.harness.replay import run

    for line in run(trace, pods, policy or ["stock", "cpushare"], load, pods_per_node):
        print(line, flush=True)
