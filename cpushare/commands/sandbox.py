import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def command(
    nodes: Annotated[int, typer.Option(min=1, max=1000, help="How many virtual nodes.")] = 2,
    node_cores: Annotated[float, typer.Option(min=0.1, max=4096, help="Each node's allocatable CPU.")] = 4,
    node_memory: Annotated[int, typer.Option(min=1, max=1 << 20, help="Each node's memory in GiB.")] = 256,
    node_pods: Annotated[int, typer.Option(min=1, max=10_000, help="The most pods on a node.")] = 110,
    kubeconfig: Annotated[Path, typer.Option(dir_okay=False, help="Written when all is ready.")] = Path(
        "sandbox.kubeconfig"
    ),
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For cpushare's /metrics.  [default: a free one]")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="cpushare's YAML configuration.")
    ] = None,
) -> None:
    """Run a real control plane with virtual nodes and cpushare, until interrupted."""
    from trace_replay.clusters.binaries import program
    from trace_replay.clusters.sandbox import equal_nodes, sandbox
    from trace_replay.experiments.signals import on_endings

    sizes = equal_nodes(nodes, round(node_cores * 1000), node_memory * 1024, node_pods)
    typer.echo("Starting the control plane ...", err=True)
    with (
        suppress(KeyboardInterrupt),
        on_endings(),
        sandbox(sizes, kubeconfig, metrics_port, config) as running,
    ):
        typer.echo(
            f"Ready: {nodes} x {node_cores:g} cores. Ctrl-C ends it. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(kubeconfig.absolute()))}\n"
            f'  export PATH="$PATH":{shlex.quote(str(program("kubectl").parent))}\n'
            "  kubectl get nodes\n\n"
            f"Metrics: {running.replica.metrics_url}/metrics\n"
            f"Logs: {running.plane.directory}"
        )
        running.run_for_ever()
