import json
import math
from functools import partial
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from allocator.errors import UserError
from allocator.surco.placement import answering, placing
from cpushare.commands.place import command

EXAMPLES = Path(__file__).parents[2] / "examples" / "placement.jsonl"
NODE, JOB = {"capacity": 8}, {"request": 2}


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def answer(nodes, jobs, method="hybrid"):
    return answering.answer({"nodes": nodes, "jobs": jobs}, partial(placing.place, method=method))


@pytest.mark.parametrize("method", placing.METHODS[1:])
def test_the_examples_are_placed_as_one_would_by_hand(method):
    _, (even, limited, mixed) = run(EXAMPLES, "--method", method)
    assert even["shares"] == pytest.approx([4, 4, 3, 1])
    assert even["utility"] == pytest.approx(4 * math.log(1.05 / 0.05))
    assert (limited["id"], limited["nodes"]) == ("limits", [1, 0, None])
    assert mixed["nodes"][0] == 0


def test_a_bad_line_is_answered_in_its_place_and_stops_nothing(tmp_path):
    good = json.dumps({"nodes": [NODE], "jobs": [JOB]})
    (tmp_path / "in").write_text(f"{good}\nnot json\n\n{good}\n")
    code, answers = run(tmp_path / "in")
    assert (code, [one["status"] for one in answers], answers[1]["line"]) == (0, ["ok", "invalid", "ok"], 2)
    assert run(tmp_path / "in", "--strict")[0] == 1


def test_an_id_that_has_no_utf_8_comes_back_as_it_was(tmp_path):
    (tmp_path / "in").write_text(json.dumps({"id": "cut \ud83d", "nodes": [NODE], "jobs": [JOB]}))
    assert [(one["id"], one["status"]) for one in run(tmp_path / "in")[1]] == [("cut \ud83d", "ok")]


def test_an_unknown_method_is_refused_by_name():
    with pytest.raises(UserError, match="unknown method 'best'"):
        run(EXAMPLES, "--method", "best")


@pytest.mark.parametrize(
    ("nodes", "jobs", "cause"),
    [
        ([NODE], [JOB, {"request": -1}], "jobs[1]: request"),
        ([NODE], [JOB | {"memory": math.nan}], "jobs[0]: memory"),
        ([NODE], [JOB | {"nodes": [1]}], "jobs[0]: nodes must be indices from 0 to 0"),
        ([NODE, NODE | {"jobs": [JOB | {"utility": "cubic"}]}], [JOB], "nodes[1].jobs[0]: unknown curve"),
        ([{"capacity": -1}], [JOB], "nodes[0]: capacity"),
        ([NODE | {"memory": -1}], [JOB], "nodes[0]: memory"),
        ([NODE | {"max_pods": -1}], [JOB], "nodes[0]: max_pods"),
        ([NODE | {"memroy": 1}], [JOB], "memroy"),
        ([NODE], [JOB] * 5001, "the limit is 5,000"),
    ],
)
def test_an_invalid_problem_names_its_cause(nodes, jobs, cause):
    assert cause in answer(nodes, jobs)["error"]


def test_running_jobs_whose_floors_do_not_fit_are_infeasible():
    assert answer([NODE | {"jobs": [{"request": 40}]}], [JOB])["status"] == "infeasible"


@pytest.mark.parametrize("method", placing.METHODS)
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("nodes", "jobs", "chosen"),
    [
        ([], [JOB], [None]),
        ([NODE], [], []),
        ([], [], []),
        ([{"capacity": 0}], [JOB], [None]),
        ([NODE], [JOB | {"nodes": []}], [None]),
        ([NODE], [JOB | {"alpha": 0, "beta": 0}], [None]),
        ([NODE | {"memory": 0}], [JOB, JOB | {"memory": 1}], [0, None]),
        ([NODE | {"max_pods": 1, "jobs": [JOB, JOB]}, NODE], [JOB], [1]),
        ([{"capacity": 0.3, "memory": 0.3}], [{"request": 0.1, "alpha": 1, "memory": 0.1}] * 3, [0, 0, 0]),
        ([NODE | {"max_pods": 2}], [JOB | {"weight": 1e12}, JOB | {"weight": 1e-12}, JOB], [0, None, 0]),
        ([NODE | {"jobs": [{"request": 8, "alpha": 1}]}], [JOB], [None]),
    ],
)
def test_corner_cases(method, nodes, jobs, chosen):
    found = answer(nodes, jobs, method)
    assert found["nodes"] == chosen
    assert math.isfinite(found["utility"])
