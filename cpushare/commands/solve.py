import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from allocator.errors import UserError


def command(
    file: Annotated[Path, typer.Argument(help="Problems, one JSON object a line; - for standard input.")],
    solver: Annotated[
        str, typer.Option(help="clstm, clstm-raw, clstm-paper, gd, gdm, exact, price or proportional.")
    ] = "clstm",
    model: Annotated[Path | None, typer.Option(help="A model from `cpushare train`.")] = None,
    iterations: Annotated[int, typer.Option(min=1, max=16, help="The most that the network may take.")] = 16,
    device: Annotated[str | None, typer.Option(help="Where the network runs: auto, cpu or cuda.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail unless every answer is ok.")] = False,
) -> None:
    """Divide nodes' CPU among jobs. Writes one answer a line, in order."""
    # Answers make many objects and no cycles, so collecting would take a quarter of the time for nothing.
    gc.set_threshold(500_000)
    from allocator.formats.answering import Answerer
    from allocator.formats.jsonl import read_lines
    from allocator.formats.streaming import Stream

    stream = Stream(Answerer(solver, model, iterations=iterations, device=device))
    sys.stdout.buffer.writelines(stream.answer(read_lines(file)))
    sys.stdout.flush()
    if not stream.statuses:
        raise UserError(f"{file} holds no problems")
    typer.echo(stream.summary(), err=True)
    if strict and set(stream.statuses) != {"ok"}:
        raise typer.Exit(1)
