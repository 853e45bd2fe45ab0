from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from cpushare.replay_options import with_replay_options


@with_replay_options
def command(
    shared: dict[str, Any],
    within: Annotated[
        float,
        Option(metavar="FRACTION", help="How far mean completion time may exceed an unlimited cluster's."),
    ] = 0.1,
    node_price: Annotated[
        float | None, Option(metavar="PRICE", help="What a node costs an hour, in any currency.")
    ] = None,
    out: Annotated[Path, Option(help="Where size.json and size.svg go.")] = Path("out"),
) -> None:
    """Find the fewest nodes that a workload needs under each policy."""
    from trace_replay.experiments.experiment import Experiment
    from trace_replay.experiments.sizing.telling import size

    raise typer.Exit(size(Experiment(**shared), within, node_price, out))
