import math
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from allocator.errors import UserError


def command(
    file: Annotated[Path, typer.Argument(help="Problems, one JSON object a line; - for standard input.")],
    method: Annotated[str, typer.Option(help="greedy, search, zero, prior or hybrid.")] = "prior",
    seconds: Annotated[
        float | None,
        typer.Option(min=0, max=86400, help="Time for each problem. Without it, answers are repeatable."),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="A prior from `cpushare bench placement train`.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail unless every answer is ok.")] = False,
) -> None:
    """Assign waiting jobs to nodes. Writes one answer a line, in order."""
    from allocator.formats.jsonl import encode_lines, read_lines
    from allocator.surco.placement import answering, network, placing

    placing.check_method(method)
    trained = network.load(model) if model else None
    if seconds is not None:
        placing.warm_up(method)  # else loading would use up the first problem's time
    choose = partial(
        placing.place, method=method, seconds=math.inf if seconds is None else seconds, trained=trained
    )
    statuses: Counter[str] = Counter()
    for number, text in read_lines(file):
        answer = answering.answer(text, choose)
        statuses[answer["status"]] += 1
        sys.stdout.buffer.write(encode_lines([answer | {"line": number} if "error" in answer else answer]))
        sys.stdout.flush()
    if not statuses:
        raise UserError(f"{file} holds no problems")
    typer.echo(", ".join(f"{count:,} {status}" for status, count in statuses.most_common()), err=True)
    if strict and set(statuses) != {"ok"}:
        raise typer.Exit(1)
