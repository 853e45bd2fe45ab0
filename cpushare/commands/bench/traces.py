from typing import Annotated

import typer


def command(
    rows: Annotated[int, typer.Option(min=1, help="Rows of the largest batch_task.")] = 14_295_731,
) -> None:
    """Time the trace readers on generated tables of the official size. Needs 4 GB of temporary space."""
    from benchmarks import traces

    for line in traces.run(rows):
        print(line, flush=True)
