from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

command = typer.Typer(
    help="Time `cpushare serve` beside a do-nothing extender and the stock scheduler.",
    invoke_without_command=True,
    rich_markup_mode=None,
)


@command.callback()
def every_part(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        for part in scale, rate, arrival, writes, crowds, start:
            part()
            print()


@command.command()
def scale(
    nodes: Annotated[int, typer.Option(min=2, help="Each holds 30 pods.")] = 5000,
    seconds: Annotated[float, typer.Option(min=1, help="For each row.")] = 8,
    offered: Annotated[
        int | None, typer.Option(min=1, help="Nodes in each call.", show_default="all")
    ] = None,
) -> None:
    """Start-up, memory, idleness, and the latency of filter and prioritize."""
    from benchmarks.extender import scale

    print(*scale.run(nodes, seconds, offered), sep="\n")


@command.command()
def largest(
    nodes: Annotated[int, typer.Option(min=2, help="Each holds 30 pods.")] = 5000,
    seconds: Annotated[float, typer.Option(min=1, help="For each row.")] = 8,
    failovers: Annotated[int, typer.Option(min=1)] = 3,
    etcd: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The program. From 3.5.13, lists come from a cache."),
    ] = None,
) -> None:
    """Start-up on a real API server, beside kube-scheduler's, and failover. Takes 4 minutes and 18 GB."""
    from benchmarks.extender import largest

    for line in largest.run(nodes, seconds, failovers, etcd and etcd.absolute()):
        print(line, flush=True)


@command.command()
def rate(
    nodes: Annotated[list[int] | None, typer.Option(min=1, show_default="100 and 1000")] = None,
    pods: Annotated[int, typer.Option(min=10)] = 1000,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Pods a second through a real kube-scheduler."""
    from benchmarks.extender import rate

    print(*rate.run(nodes or [100, 1000], pods, rounds), sep="\n")


@command.command()
def arrival(pods: Annotated[int, typer.Option(min=1)] = 200) -> None:
    """From creating a pod to seeing it bound, on crowded nodes."""
    from benchmarks.extender import arrival

    print(*arrival.run(pods), sep="\n")


@command.command()
def writes() -> None:
    """The API writes for a pod that starts in full, for one that starts shrunken, and for a resize."""
    from benchmarks.extender import arrival

    print(*arrival.writes(), sep="\n")


class Crowd(StrEnum):
    gang = "gang"
    job = "job"
    namespaces = "namespaces"
    queue = "queue"


@command.command()
def crowds(
    crowd: Annotated[list[Crowd] | None, typer.Option(show_default="all")] = None,
    size: Annotated[list[int] | None, typer.Option(min=200, max=30_000, show_default="500 and 5000")] = None,
) -> None:
    """A gang, a job, labelled namespaces or a queue, at two sizes, and another tenant's wait beside each."""
    from benchmarks.extender import crowds

    for line in crowds.run(crowd or Crowd, size or [500, 5000]):
        print(line, flush=True)


@command.command()
def start() -> None:
    """How long `cpushare --help` takes."""
    from benchmarks.extender import start

    print(*start.run(), sep="\n")
