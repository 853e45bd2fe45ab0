"""The mathematics: arrays in, shares out."""

from os import PathLike
from typing import Any


def solve(problems: Any, solver: str = "clstm", model: str | PathLike[str] | None = None) -> Any:
    """Divide a node's CPU among its jobs. Takes a problem or a list of them, and answers in kind.

    >>> solve({"capacity": 3, "jobs": [{"request": 2}, {"request": 2, "weight": 9}]}, "exact")["status"]
    'ok'

    A problem that cannot be solved is answered with the status `invalid` or `infeasible`, and an `error`.
    """
    from allocator.formats.answering import Answerer  # not above, so that importing the package costs nothing

    answerer = Answerer(solver, model)
    alone = isinstance(problems, dict | str)
    answers, _ = answerer.answer([problems] if alone else list(problems))
    return answers[0] if alone else answers
