from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


class Cluster(StrEnum):
    sim = "sim"
    local = "local"
    kind = "kind"


POLICY_HELP = (
    "cpushare, stock, overcommit, fair, fair-overcommit, right-sized, fifo, unlimited, cpushare:SOLVER, "
    "cpushare:all, overcommit:RATIO, fair-overcommit:RATIO, or your own as FILE.py:Class. Repeat for several."
)


def command(
    trace: Annotated[
        Path | None, Option(help="A trace's folder or table. Without it, a synthetic workload.")
    ] = None,
    policy: Annotated[list[str] | None, Option(metavar="NAME", help=POLICY_HELP)] = None,
    more_policies: Annotated[list[str] | None, Argument(hidden=True, metavar="POLICY")] = None,
    cluster: Annotated[
        Cluster | None, Option(help="The simulator (the default), a real control plane on loopback, or kind.")
    ] = None,
    load: Annotated[
        list[float] | None,
        Option(metavar="L", help="Requested CPU over capacity; 1 by default. Repeat for several."),
    ] = None,
    seed: Annotated[
        list[int] | None, Option(min=0, metavar="S", help="0 by default. Repeat for several.")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, max=1000, metavar="N", help="The seeds 0 to N - 1.")] = None,
    sample: Annotated[float, Option(metavar="FRACTION", help="The fraction of jobs to keep.")] = 1.0,
    start: Annotated[float | None, Option(help="Where the window opens, in trace seconds.")] = None,
    duration: Annotated[float | None, Option(help="The window's length in seconds.")] = None,
    max_pods: Annotated[
        int | None,
        Option(
            help="Pick about this many pods, at a pace that a control plane can carry; 2000 on a real one."
        ),
    ] = None,
    pods_per_node: Annotated[int, Option(max=1_000_000, help="The most pods on a node.")] = 512,
    alpha: Annotated[
        float | None, Option(help="Every pod's floor, as a multiple of its request; by default as in serve.")
    ] = None,
    beta: Annotated[float, Option(help="Every pod's ceiling, as a multiple of its request.")] = 1.0,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one of the policy's settings.")
    ] = None,
    start_latency: Annotated[float | None, Option(help="Mean seconds from binding to running.")] = None,
    resize_latency: Annotated[float | None, Option(help="Mean seconds until a resize shows.")] = None,
    step: Annotated[float | None, Option(help="Simulated seconds between the policy's turns.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Simulations at once; by default one a core.")] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Simulate on this Dask cluster.")] = None,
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
    if seed and seeds:
        raise typer.BadParameter("give --seed or --seeds, not both")
    if more_policies and not policy:
        raise typer.BadParameter(f"{more_policies[0]} needs an option before it, such as --trace or --policy")

    from trace_replay.experiments.experiment import Experiment, settings_from
    from trace_replay.experiments.terminal import replay
    from trace_replay.simulator.node_model import Latencies

    latencies = {"start": start_latency, "resize": resize_latency}
    experiment = Experiment(
        trace=trace,
        policies=[*(policy or ()), *(more_policies or ())],
        loads=load or [1.0],
        seeds=seed or range(seeds or 1),
        sample=sample,
        start=start,
        duration=duration,
        max_pods=max_pods,
        pods_per_node=pods_per_node,
        alpha=Experiment.alpha if alpha is None else alpha,
        beta=beta,
        settings=settings_from(set_ or ()),
        latencies=Latencies(**{name: value for name, value in latencies.items() if value is not None}),
        cluster=cluster.value if cluster else "existing" if kubeconfig else "sim",
        kubeconfig=kubeconfig,
        burn=burn,
        image=image,
        node_image=node_image,
        cpushare_image=cpushare_image,
        speed=speed,
        step=step,
        workers=workers,
        dask=dask,
    )
    raise typer.Exit(replay(experiment, out, check))
