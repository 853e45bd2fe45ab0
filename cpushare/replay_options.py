"""The options that `replay` and `size` share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

POLICY_HELP = (
    "cpushare, stock, overcommit, fair, fair-overcommit, right-sized, fair-static, fifo, unlimited, "
    "cpushare:SOLVER, cpushare:all, cpushare:SWITCH=off, cpushare:each=off, overcommit:RATIO, "
    "fair-overcommit:RATIO, fair-static:RATIO, or your own as FILE.py:Class. Repeat for several."
)
Nodes = Annotated[int | None, Option(metavar="N", help="So many nodes, in place of --load.")]
NodeCores = Annotated[
    float | None, Option(metavar="K", help="Each node's allocatable cores; by default the trace's.")
]
NodeMemory = Annotated[
    float | None, Option(metavar="GIB", help="Its memory. With --node-cores alone, memory never binds.")
]
PodsPerNode = Annotated[
    int | None, Option(max=1_000_000, help="The most pods on a node; the nodes file's, else 110.")
]


def with_replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds them to a command, whose first parameter gets them as fields of an Experiment."""
    shared = inspect.signature(_fields).parameters
    _, *own = inspect.signature(command).parameters.values()

    def combined(**given: Any) -> None:
        command(_fields(**{name: given.pop(name) for name in shared}), **given)

    combined.__signature__ = inspect.Signature([*shared.values(), *own])  # type: ignore[attr-defined]
    combined.__doc__ = command.__doc__
    combined.__annotations__ = _fields.__annotations__ | command.__annotations__
    return combined


def _fields(
    trace: Annotated[
        Path | None,
        Option(help="A CSV file of pods, or a public trace's folder. Without it, a synthetic workload."),
    ] = None,
    policy: Annotated[list[str] | None, Option(metavar="NAME", help=POLICY_HELP)] = None,
    more_policies: Annotated[list[str] | None, Argument(hidden=True, metavar="POLICY")] = None,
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
    node_cores: NodeCores = None,
    node_memory: NodeMemory = None,
    pods_per_node: PodsPerNode = None,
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
) -> dict[str, Any]:
    if seed and seeds:
        raise typer.BadParameter("give --seed or --seeds, not both")
    if more_policies and not policy:
        raise typer.BadParameter(f"{more_policies[0]} needs an option before it, such as --trace or --policy")

    from trace_replay.experiments.experiment import Experiment, settings_from
    from trace_replay.simulator.node_model import Latencies

    latencies = {"start": start_latency, "resize": resize_latency}
    return {
        "trace": trace,
        "policies": [*(policy or ()), *(more_policies or ())],
        "seeds": seed or range(seeds or 1),
        "sample": sample,
        "start": start,
        "duration": duration,
        "max_pods": max_pods,
        "node_cores": node_cores,
        "node_memory": node_memory,
        "pods_per_node": pods_per_node,
        "alpha": Experiment.alpha if alpha is None else alpha,
        "beta": beta,
        "settings": settings_from(set_ or ()),
        "latencies": Latencies(**{name: value for name, value in latencies.items() if value is not None}),
        "step": step,
        "workers": workers,
        "dask": dask,
    }
