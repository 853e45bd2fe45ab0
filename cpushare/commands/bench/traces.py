from pathlib import Path
from typing import Annotated, Literal

import typer


def command(
    part: Annotated[
        Literal["readers", "commands"],
        typer.Argument(help="The readers and the report, or record, a CSV file of pods and size."),
    ] = "readers",
    scale: Annotated[float, typer.Option(min=0.01, max=1, help="Shrinks every input by this factor.")] = 1.0,
    trace: Annotated[Path | None, typer.Option(help="For commands: time only size, on this trace.")] = None,
) -> None:
    """Time the work around a replay, small and ten times larger. Needs 2 GB of temporary space."""
    from benchmarks.harness import commands, traces

    if trace and part == "readers":
        raise typer.BadParameter("--trace is for the part `commands`")
    for line in traces.run(scale) if part == "readers" else commands.run(scale, trace):
        print(line, flush=True)
