from pathlib import Path
from typing import Annotated

import typer

from cpushare.replay_options import NodeCores, NodeMemory, Nodes, PodsPerNode

command = typer.Typer(
    help="Fetch and inspect Alibaba's cluster traces.", no_args_is_help=True, rich_markup_mode=None
)

Start = Annotated[float | None, typer.Option(help="Keep jobs that arrive from this second of the trace.")]
Duration = Annotated[float | None, typer.Option(help="Keep jobs that arrive within so many seconds.")]


@command.command()
def fetch(
    folder: Annotated[Path, typer.Argument(help="Where to keep the tables.")] = Path("alibaba-2018"),
    start: Start = None,
    duration: Duration = None,
    instances: Annotated[
        bool,
        typer.Option(
            "--instances",
            help="Also fetch batch_instance (20 GB), for real run times and use. "
            "With a window it is streamed, and only the window is stored.",
        ),
    ] = False,
    mirror: Annotated[
        str | None, typer.Option(help="The address of a folder that holds the archives.")
    ] = None,
    checksums: Annotated[
        Path | None, typer.Option(help="Output of sha256sum, for a mirror that has repacked the archives.")
    ] = None,
) -> None:
    """Download and verify cluster-trace-v2018 (125 MB), and print the folder to pass to --trace."""
    from trace_replay.experiments.signals import on_endings
    from trace_replay.traces import Selection
    from trace_replay.traces.readers.alibaba import download, fetch

    selection = Selection(start, duration)
    sha256 = fetch.read_checksums(checksums) if checksums else fetch.OFFICIAL_SHA256
    with on_endings(), download.progress_bars() as progress:
        source = fetch.Source(fetch.OFFICIAL_URL if mirror is None else mirror, sha256, progress)
        fetched = fetch.fetch(source, folder, selection, instances)
    print(fetched)


@command.command()
def describe(
    trace: Annotated[
        Path | None, typer.Argument(help="A trace's folder or table. Without it, the synthetic workload.")
    ] = None,
    start: Start = None,
    duration: Duration = None,
    sample: Annotated[float, typer.Option(help="The fraction of jobs to keep.")] = 1.0,
    max_pods: Annotated[
        int | None, typer.Option(help="Choose about so many pods, for a live replay.")
    ] = None,
    load: Annotated[float | None, typer.Option(help="Requested CPU over capacity.")] = None,
    nodes: Nodes = None,
    node_cores: NodeCores = None,
    node_memory: NodeMemory = None,
    pods_per_node: PodsPerNode = None,
    seed: int = 0,
) -> None:
    """Show what a replay would run, on which nodes, and what it would leave out."""
    from trace_replay import memory, scenario
    from trace_replay.traces import shape

    with memory.advising():
        workload = scenario.build(
            trace,
            sample=sample,
            seed=seed,
            load=load,
            nodes=nodes,
            node_cores=node_cores,
            node_memory=node_memory,
            max_pods=max_pods,
            pods_per_node=pods_per_node,
            start=start,
            duration=duration,
        ).workload
        figures = shape.describe(workload)
    for name, value in figures.items():
        print(f"{name:<42}{value}")
    print("", *workload.notes, sep="\n")
