import json

import numpy as np
import pytest
import torch

from allocator.errors import UserError
from allocator.paper.training import Schedule
from benchmarks.paper import lab, tables
from benchmarks.paper.cases import Family
from benchmarks.paper.experiments import EXPERIMENTS
from benchmarks.paper.run import run
from cpushare.commands.bench.paper import command

MOMENT = Schedule().shortened(1, 60)


def test_every_experiment_writes_its_table_plot_and_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(lab.BUDGETS, "quick", lab.Budget(MOMENT, MOMENT, 2, 1, 8, 4, 10, 100))
    command(out=tmp_path)
    document, report = json.loads((tmp_path / "paper.json").read_text()), (tmp_path / "paper.md").read_text()
    assert document["format_version"] == 1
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
    scored = shared.test_cases(Family("sigmoid"), 20).problems.request
    assert not np.isin(scored, shared.training_sizes).any()


def test_an_answer_over_capacity_shows_as_violation_and_gains_nothing_by_it():
    cases = Family("sigmoid", jobs=50).draw(20, np.linspace(0.1, 2, 50), np.random.default_rng(0))
    assert cases.capacity.max() <= 5
    assert cases.violation(cases.program.start).max() < 1e-6
    greedy = cases.request * 1.25 * cases.capacity / cases.request.sum(1, keepdim=True)
    torch.testing.assert_close(cases.violation(greedy), torch.full((20,), 0.25))
    torch.testing.assert_close(cases.gain(greedy), cases.gain(greedy / 1.25))


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"), [(10, 100, "yes"), (20, 100, "**no**"), (None, 5, "**no**")]
)
def test_a_saving_is_reproduced_only_if_it_is_as_large_as_published(ours, theirs, verdict):
    race = (count and {"iteration": count} for count in (ours, theirs))
    assert tables.saving("Iterations", 0.86, "iteration", *race)[-1] == verdict
