from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Part(StrEnum):
    waits = "waits"
    failover = "failover"
    huge = "huge"


def command(
    part: Annotated[Part, typer.Argument(help="`waits` is simulated. The others run on a local cluster.")],
    trace: Annotated[Path | None, typer.Option(help="For `waits`. Default: a synthetic workload.")] = None,
    sample: Annotated[float, typer.Option(help="For `waits`: the fraction of jobs.")] = 1.0,
    load: Annotated[list[float] | None, typer.Option(help="For `waits`.", show_default="1.0 and 1.4")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="For `waits`.")] = 3,
    node_cores: Annotated[float | None, typer.Option(min=1, help="For `waits`.")] = None,
    pods_per_node: Annotated[int | None, typer.Option(min=1, help="For `waits`.")] = None,
    gangs: Annotated[int, typer.Option(min=3, max=10_000, help="For `failover`.")] = 200,
    pods: Annotated[int, typer.Option(min=2, max=30_000, help="For `huge`: the gang's.")] = 5000,
) -> None:
    """Measure gangs: their wait beside all-or-nothing admission, many through a failover, or a huge one."""
    if part == Part.waits:
        from benchmarks.gangs.waits import compare

        for line in compare(trace, sample, load or [1.0, 1.4], seeds, node_cores, pods_per_node):
            print(line, flush=True)
        return
    from benchmarks.gangs import live

    checks = list(live.failover(gangs, seed=0) if part == Part.failover else live.huge(pods))
    for passed, text in checks:
        typer.echo(f"{'ok' if passed else 'FAIL':<6}{text}")
    raise typer.Exit(not all(passed for passed, _ in checks))
