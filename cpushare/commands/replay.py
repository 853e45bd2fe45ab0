from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from cpushare.replay_options import Nodes, with_replay_options


class Cluster(StrEnum):
    sim = "sim"
    local = "local"
    kind = "kind"


@with_replay_options
def command(
    shared: dict[str, Any],
    cluster: Annotated[
        Cluster | None, Option(help="The simulator (the default), a real control plane on loopback, or kind.")
    ] = None,
    load: Annotated[
        list[float] | None,
        Option(
            metavar="L", help="Requested CPU over capacity; 1 unless the trace lists its nodes. Repeatable."
        ),
    ] = None,
    nodes: Nodes = None,
    kubeconfig: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Replay on this existing cluster.")
    ] = None,
    burn: Annotated[bool, Option("--burn", help="Run pods that really use CPU, on real nodes.")] = False,
    image: Annotated[str | None, Option(help="The image of those pods; any with a shell.")] = None,
    node_image: Annotated[str | None, Option(help="For kind: its nodes' image.")] = None,
    cpushare_image: Annotated[
        str | None, Option(help="For kind: cpushare's image. By default one is built.")
    ] = None,
    speed: Annotated[float | None, Option(help="Trace seconds for each real second on a cluster.")] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 on a violation, an unfinished job or a loss to a baseline.")
    ] = False,
    out: Annotated[Path, Option(help="Where results.json, jobs.csv and report.html go.")] = Path("out"),
) -> None:
    """Replay a workload under each policy, and compare them."""
    from trace_replay.experiments.experiment import Experiment
    from trace_replay.experiments.terminal import replay

    experiment = Experiment(
        **shared,
        loads=load or (),
        nodes=nodes,
        cluster=cluster.value if cluster else "existing" if kubeconfig else "sim",
        kubeconfig=kubeconfig,
        burn=burn,
        image=image,
        node_image=node_image,
        cpushare_image=cpushare_image,
        speed=speed,
    )
    raise typer.Exit(replay(experiment, out, check))
