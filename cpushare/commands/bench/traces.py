from typing import Annotated

import typer


def command(
    scale: Annotated[float, typer.Option(min=0.01, max=1, help="Shrinks every input by this factor.")] = 1.0,
) -> None:
    """Time the trace readers and the report, small and ten times larger. Needs 2 GB of temporary space."""
    from benchmarks.harness import traces

    for line in traces.run(scale):
        print(line, flush=True)
