import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from allocator import solve
from allocator.errors import UserError
from allocator.formats import jsonl, streaming
from allocator.formats.answering import Answerer
from allocator.formats.streaming import Stream

EXAMPLES = Path(__file__).parents[2] / "examples" / "problems.jsonl"
GOOD = {"capacity": 3, "jobs": [{"request": 2}, {"request": 2, "weight": 1.5}]}


def one_job(**fields):
    return {"capacity": 1, "jobs": [{"request": 1}, {"request": 1} | fields]}


def answers_to(path):
    return [
        json.loads(line)
        for block in Stream(Answerer()).answer(jsonl.read_lines(path))
        for line in block.splitlines()
    ]


def test_a_dict_gets_a_dict_and_a_list_gets_a_list():
    answer = solve(GOOD)
    assert answer["shares"] == pytest.approx([1.18, 1.82], abs=0.02)
    assert answer["utility"] <= answer["bound"]
    assert solve([GOOD, GOOD]) == [answer, answer]
    assert solve([]) == []
    assert solve({"capacity": np.int64(3), "jobs": ({"request": np.float32(2)}, GOOD["jobs"][1])}) == answer


@pytest.mark.parametrize(
    ("problem", "status", "cause"),
    [
        (one_job(request=float("nan")), "invalid", "jobs[1]: request must be positive"),
        (one_job(request=0), "invalid", "jobs[1]: request must be positive"),
        (one_job(request=-1), "invalid", "not -1"),
        (one_job(request="two"), "invalid", "jobs[1].request"),
        (one_job(weight=float("inf")), "invalid", "weight"),
        (one_job(alpha=2), "invalid", "alpha (2) is above beta (1)"),
        (one_job(utility="cubic"), "invalid", "unknown curve 'cubic'"),
        (one_job(utility="amdahl", shape=2), "invalid", "shape of amdahl"),
        (one_job(shape=float("nan")), "invalid", "shape of log"),
        (one_job(utility="measured"), "invalid", "needs its points"),
        (one_job(utility="log", points=[[1, 1]]), "invalid", "no other utility"),
        (one_job(wieght=2), "invalid", "wieght"),
        (one_job(Request=2), "invalid", "'request' is given twice"),
        (one_job(**{"cut \ud83d": 2}), "invalid", "UTF-8"),
        (one_job(utility="cut \ud83d"), "invalid", "unknown curve"),
        (one_job(alpha=1), "infeasible", "floors sum to 1.25"),
        ({"capacity": 1, "jobs": []}, "invalid", "no jobs"),
        ({"capacity": -1, "jobs": [{"request": 1}]}, "invalid", "capacity"),
        ({"jobs": [{"request": 1}]}, "invalid", "capacity"),
        ({"capacity": 1, "jobs": [{"request": 1}] * 70_000}, "invalid", "limit"),
        ('{"capacity": 1, "jobs": [', "invalid", "not JSON"),
        pytest.param('{"id":' + "[" * 100_000, "invalid", "not JSON", id="deep"),
    ],
)
def test_a_bad_line_gets_its_cause_and_the_rest_are_solved(tmp_path, problem, status, cause):
    path = tmp_path / "problems.jsonl"
    path.write_text(
        "\n".join(line if isinstance(line, str) else json.dumps(line) for line in (GOOD, problem, GOOD))
    )
    before, bad, after = answers_to(path)
    assert before == after == solve(GOOD)
    assert (bad["status"], bad["line"]) == (status, 2)
    assert cause in bad["error"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(GOOD) + "\r\n\r\n" + json.dumps(GOOD),
        json.dumps([GOOD, GOOD]),
        json.dumps([GOOD, GOOD], indent=2),
        2 * (json.dumps(GOOD, indent=2) + "\n"),
        2
        * (
            json.dumps(GOOD).upper().replace("3", '"3"').replace("2}", '2, "alpha": null, "utility": "Log"}')
            + "\n"
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_answers(tmp_path, text):
    path = tmp_path / "problems.jsonl"
    path.write_bytes(text.encode())
    assert answers_to(path) == solve([GOOD, GOOD])


@pytest.mark.parametrize("name", ["cut \ud83d", {"Zone": None, "Rack": [1]}, 10**30])
@pytest.mark.parametrize("key", ["id", "ID"])
def test_an_id_comes_back_as_it_was(tmp_path, key, name):
    path = tmp_path / "problems.jsonl"
    path.write_text("".join(json.dumps(GOOD | {key: each}) + "\n" for each in ("first", name, "last")))
    assert answers_to(path) == [solve(GOOD) | {"id": each} for each in ("first", name, "last")]


@pytest.mark.parametrize("broken", [1, 150])
def test_a_broken_object_in_an_indented_array_spoils_only_its_own_answer(tmp_path, broken):
    path = tmp_path / "problems.json"
    problems = [GOOD, *[GOOD | {"id": "broken"}] * broken, GOOD, GOOD]
    path.write_text(json.dumps(problems, indent=2).replace('"broken"', '"broken'))
    assert [answer["status"] for answer in answers_to(path)] == ["ok", *["invalid"] * broken, "ok", "ok"]


def test_an_oversized_line_spoils_only_its_own_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_CHARACTERS", 100)
    path = tmp_path / "problems.jsonl"
    path.write_text("\n".join(map(json.dumps, [GOOD, GOOD | {"id": "x" * 200}, GOOD])))
    before, bad, after = answers_to(path)
    assert (before, bad["line"], after) == (solve(GOOD), 2, solve(GOOD))
    assert "characters" in bad["error"]


def test_blocks_are_answered_in_order_up_to_a_line_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_SMALL_BLOCK", 500)
    monkeypatch.setattr(jsonl, "MAX_CHARACTERS", 200)
    path = tmp_path / "problems.jsonl"
    path.write_text("".join(json.dumps(GOOD | {"id": n}) + "\n" for n in range(300)) + "x" * 3000)
    stream, blocks = Stream(Answerer()), []
    with pytest.raises(UserError, match="line 301"):
        blocks.extend(stream.answer(jsonl.read_lines(path)))
    assert [json.loads(line)["id"] for line in b"".join(blocks).splitlines()] == list(range(300))
    assert stream.statuses == {"ok": 300}


def test_the_command_answers_the_examples_in_order_from_a_pipe():
    command = [sys.executable, "-m", "cpushare", "solve", "-", "--strict"]
    done = subprocess.run(command, input=EXAMPLES.read_text(), capture_output=True, text=True)
    ids = [
        [json.loads(line)["id"] for line in text.splitlines()] for text in (done.stdout, EXAMPLES.read_text())
    ]
    assert ids[0] == ids[1]
    assert done.stderr.startswith("5 ok, 1 infeasible; the backstop was needed for")
    assert done.returncode == 1
