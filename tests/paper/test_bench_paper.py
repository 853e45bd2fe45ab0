import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from allocator.errors import UserError
from allocator.paper.training import Schedule
from benchmarks.paper import lab, tables
from benchmarks.paper.cases import Family
from benchmarks.paper.experiments import EXPERIMENTS
from benchmarks.paper.recipes import recipe
from benchmarks.paper.run import run
from cpushare.commands.bench.paper import command

MOMENT = Schedule().shortened(1, 60)
SIZES = np.geomspace(0.1, 2, 50)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_experiment_writes_its_table_plot_and_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(lab.BUDGETS, "quick", lab.Budget(MOMENT, MOMENT, 1, 2, 100, 1, 4, 200, 10, 100))
    command(out=tmp_path)
    document, report = json.loads((tmp_path / "paper.json").read_text()), (tmp_path / "paper.md").read_text()
    assert document["format_version"] == 2
    assert list(document["experiments"]) == list(EXPERIMENTS)
    for name in EXPERIMENTS:
        assert (tmp_path / f"paper-{name}.png").read_bytes().startswith(b"\x89PNG")
        assert f"(paper-{name}.png)" in report
    assert "synthetic workload" in report
    assert "**no**" in capsys.readouterr().out  # sixty iterations of training reproduce little
    assert next(run("quick", None, [], None, 1.0, 0, tmp_path)), "its own files do not stop it"


@pytest.mark.parametrize(("budget", "only", "named"), [("huge", [], "'huge'"), ("quick", ["k"], "'k'")])
def test_an_unknown_budget_or_experiment_is_refused_before_any_work(tmp_path, budget, only, named):
    with pytest.raises(UserError, match=named):
        next(run(budget, None, only, None, 1.0, 0, tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_job_sizes_come_from_a_trace_in_machines(tmp_path):
    rows = [f"M1,{width},j_{width},1,Terminated,100,110,100,0.2\n" for width in range(1, 300)]
    (tmp_path / "batch_task.csv").write_text("".join(rows))
    assert sorted(lab.job_sizes(tmp_path, 1.0, 0)) == pytest.approx(np.arange(10, 193) / 96)
    (tmp_path / "batch_task.csv").write_text("".join(rows[:12]))
    with pytest.raises(UserError, match=r"gives 3 jobs of 9\.6 to 192 cores"):
        lab.job_sizes(tmp_path, 1.0, 0)


def test_no_job_is_both_trained_and_scored_on():
    shared = lab.Lab(lab.BUDGETS["quick"], np.linspace(0.1, 2, 50), seed=0)
    scored = shared.test_cases(Family("sigmoid")).problems.request
    assert not np.isin(scored, shared.training_sizes).any()


def test_an_answer_over_capacity_shows_as_violation_and_gains_nothing_by_it():
    cases = Family("sigmoid", jobs=50).draw(20, np.linspace(0.1, 2, 50), np.random.default_rng(0))
    assert cases.capacity.max() <= 5
    assert cases.violation(cases.start).max() < 1e-6
    greedy = cases.request * 1.25 * cases.capacity / cases.request.sum(1, keepdim=True)
    torch.testing.assert_close(cases.violation(greedy), torch.full((20,), 0.25))
    torch.testing.assert_close(cases.gain(greedy), cases.gain(greedy / 1.25))


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        ([10, 12], "yes: 0.11 (0.10 to 0.12)"),
        ([10, 20], "**1 of 2 seeds**: 0.15 (0.10 to 0.20)"),
        ([20, math.inf], "**no**: never (0.20 to never)"),
    ],
)
def test_a_saving_holds_only_if_every_seeds_is_as_large_as_published(ours, verdict):
    assert tables.saving(0.86, ours, 100) == verdict


def test_a_refilled_batch_poses_the_new_problems_through_its_old_program():
    first, second = (Family("sigmoid").draw(3, SIZES, np.random.default_rng(seed)) for seed in (0, 1))
    program, wanted = first.program(), second.program()
    first.refill(second)
    assert program.objective(program.start).equal(wanted.objective(wanted.start))
    assert program.constraints(program.start).equal(wanted.constraints(wanted.start))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_augmented_method_settles_near_the_optimum_of_100_jobs(device):
    budget = replace(lab.BUDGETS["quick"], sigmoid=Schedule().shortened(15, 120), problems=8, iterations=200)
    shared, family = lab.Lab(budget, SIZES, 0, device), Family("sigmoid", 100)
    (run,) = shared.runs(recipe(family, augmented=True), shared.test_cases(family), whole_course=False)
    start, end = run["course"]
    assert start["gain"] < 0.3 and end["gain"] > 0.95 and end["violation"] < 0.02
