from typing import Annotated

import typer


def command(scale: Annotated[float, typer.Option(min=0.01, max=1, help="Shrinks every size.")] = 1) -> None:
    """Time training and placement, small and ten times larger."""
    from benchmarks import growth

    for line in growth.run(scale):
        print(line, flush=True)
