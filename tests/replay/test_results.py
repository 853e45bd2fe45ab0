import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console
from scipy.stats import ttest_1samp

from tests.support.workloads import EXACT, a_scenario, a_task
from trace_replay.contenders import Contender, choose
from trace_replay.results.files import jobs_csv, write_results
from trace_replay.results.measure import measure
from trace_replay.results.summary import Case, Results, faults
from trace_replay.results.table import print_results
from trace_replay.run import Run, Shares
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.workload import TERMS

TWO_JOBS = a_scenario((0, a_task(duration=9)), (10, a_task(pods=2, duration=19, demand=500)))


def a_run(wait, scenario=TWO_JOBS, **counts):
    """The second job waits, and then holds half of its request."""
    created = np.array([0.0, 10, 10])
    bound = created + np.array([0, wait, wait])
    ended = bound + 1 + scenario.workload.pod_duration
    shares = Shares(np.arange(3), np.nan_to_num(bound), np.array([1000, 500, 500]))
    return measure(scenario, Run(created, bound, bound + 1, ended, shares, **counts))


def results_of(*seeds, policies=None, scenario=TWO_JOBS):
    """Each seed maps a contender's spec to its measures."""
    unlimited = measure(scenario, run_unlimited(scenario.workload, EXACT))
    cases = [
        Case(replace(scenario, seed=seed), unlimited, {Contender(spec): run for spec, run in runs.items()})
        for seed, runs in enumerate(seeds)
    ]
    policies = policies or {spec: [Contender(spec)] for spec in seeds[0]}
    return Results(policies, {1.0: cases}, {"trace": "test", "cluster": "sim"})


def test_every_figure_equals_its_definition_worked_by_hand():
    figures = results_of({"stock": a_run(20, resizes=6)}).document()["policies"]["stock"]
    half = np.log(0.55 / 0.05) / np.log(1.05 / 0.05)
    expected = {
        "jobs": 2,
        "jobs_finished": 2,
        "pods": 3,
        "mean_jct_s": 25,
        "p99_jct_s": 39.7,
        "delay_s": 10,
        "mean_slowdown": 1.5,
        "worst_slowdown": 2,
        "mean_wait_s": 10,
        "makespan_s": 50,
        "utility": (1 + half / 2) / 2,
        "utilisation": (9 + 19) / 400,
        "committed": (10 + 20) / 400,
        "fairness": 0.9,
        "resizes_per_pod": 2,
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert {size: jobs["mean_jct_s"] for size, jobs in figures["by_job_size"].items()} == {
        "1": 10,
        "2-10": 40,
    }


def test_utility_follows_a_pods_share_through_its_resizes():
    scenario = a_scenario((0, a_task(duration=9)))
    shares = Shares(np.zeros(3, np.int64), np.array([8.0, 0, 5]), np.array([1000, 1000, 0]))
    run = Run(*np.array([[0.0], [0], [1], [10]]), shares)
    assert measure(scenario, run).utility == pytest.approx([0.7])


def test_seeds_are_pooled_and_their_spread_is_given():
    figures = results_of({"stock": a_run(0)}, {"stock": a_run(20)}).document()["policies"]["stock"]
    assert (figures["jobs"], figures["delay_s"]) == (4, 5)
    assert figures["spread"]["delay_s"] == pytest.approx({"min": 0, "max": 10, "std": 50**0.5})


def test_a_baseline_is_reported_at_the_best_ratio_that_finished_every_job():
    runs = {"overcommit:0.25": a_run(np.nan), "overcommit:0.5": a_run(5), "overcommit:0.75": a_run(9)}
    figures = results_of(runs, policies=choose(["overcommit"])).document()["policies"]["overcommit"]
    assert (figures["ratio"], figures["delay_s"]) == (0.5, 2.5)
    assert list(figures["mean_jct_s_by_ratio"]) == ["0.25", "0.5", "0.75"]


@pytest.mark.parametrize(
    ("runs", "fault"),
    [
        ({"cpushare": a_run(1), "stock": a_run(1), "unlimited": a_run(0)}, None),
        ({"fair": a_run(1), "stock": a_run(9)}, None),
        ({"cpushare": a_run(2), "stock": a_run(1)}, "loses to 15.50 s under stock"),
        ({"mine.py:Mine": a_run(2), "fair": a_run(1)}, "loses to 15.50 s under fair"),
        ({"stock": a_run(0, capacity_violations=1)}, "capacity violations: 1"),
        ({"cpushare": a_run(1), "fair-static:0.06": a_run(0.9)}, None),
        ({"cpushare": a_run(3), "fair-static:0.06": a_run(1)}, "under fair-static"),
        ({"cpushare": a_run(np.nan)}, "unfinished jobs: 1"),
    ],
)
def test_the_check_finds_violations_and_losses_and_nothing_else(runs, fault):
    found = faults(results_of(runs).document())
    assert [fault in line for line in found] == [True] if fault else not found


@pytest.mark.parametrize(
    ("rival", "waits", "fails"),
    [
        ("fair-static:0.06", (1, 2.2, 1.9), False),
        ("fair-static:0.06", (1.9, 1.9, 1.89), True),
        ("fair", (1, 2.2, 1.9), True),
    ],
)
def test_the_check_forgives_only_a_loss_to_fair_static_that_is_within_the_noise(rival, waits, fails):
    seeds = [{"cpushare": a_run(2), rival: a_run(wait)} for wait in waits]
    assert bool(faults(results_of(*seeds).document())) == fails


def test_unfinished_jobs_and_missing_runs_are_called_out_and_the_files_stay_valid(tmp_path, capsys):
    results = results_of({"stock": a_run(np.nan), "fair": a_run(1)}, {"fair": a_run(1)})
    write_results(results, results.document(), tmp_path)
    print_results(results.document(), Console(width=20))
    assert json.loads((tmp_path / "results.json").read_text())["complete"] is False
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "stock at load 1 left 1 of 2 jobs unfinished" in text
        assert "stock at load 1 has only 1 of 2 seeds" in text
        assert "15.5" in text


def test_a_long_namespace_is_folded_so_that_its_table_fits_the_terminal(capsys):
    document = results_of(dict.fromkeys(("cpushare", "stock", "fair", "fifo"), a_run(1))).document()
    for figures in document["policies"].values():
        figures["by_namespace"] = dict.fromkeys(("z" * 63, "short"), figures)
    print_results(document, Console(width=80))
    rows = [line for line in capsys.readouterr().out.splitlines() if "zz" in line]
    assert max(map(len, rows)) <= 80
    assert ("".join(rows).count("z"), rows[0].count("15.5")) == (63, 4)


def test_a_job_name_stays_text_in_a_spreadsheet():
    scenario = replace(TWO_JOBS, workload=replace(TWO_JOBS.workload, job_name=["=1+1", 'a,"b"\nc']))
    rows = list(
        csv.DictReader(jobs_csv(results_of({"stock": a_run(20)}, scenario=scenario)).splitlines(True))
    )
    assert [(row["job"], float(row["slowdown"])) for row in rows] == [("'=1+1", 1), ('a,"b"\nc', 2)]


def test_the_report_needs_no_other_file_and_shows_users_text_as_text(tmp_path, capsys):
    name = "<b>$\\x$[/i]:Mine"
    scenario = replace(TWO_JOBS, workload=TWO_JOBS.workload.noting("<b>[/note]"))
    results = results_of({name: a_run(20, solve_gaps=np.array([0, 0.1]))}, scenario=scenario)
    results.cases[2.0], results.setup["trace"] = results.cases[1.0], "</title><b>"
    write_results(results, results.document(), tmp_path)
    print_results(results.document(), Console())
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$\\x$[/i]:Mine" in page
    assert page.count("<svg") == 13
    assert not re.search(r"""(src|href)=["'][^#]|url\([^#]|<script""", page)
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(("waits", "is_noise"), [((20, 21, 22), False), ((0, 30, 12), True)])
def test_the_conclusion_comes_first_and_says_when_a_lead_is_noise(waits, is_noise, tmp_path):
    results = results_of(
        *({"cpushare": a_run(10), "fair": a_run(wait), "stock": a_run(90)} for wait in waits)
    )
    document, console = results.document(), Console(record=True)
    print_results(document, console)
    write_results(results, document, tmp_path)
    first, second = document["conclusion"].split(". ")
    assert "20.0 s under cpushare, 66.7% less than under stock" in first and "noise" not in first
    assert "the best baseline, fair" in second and ("within the noise" in second) == is_noise
    assert console.export_text().startswith(document["conclusion"])
    assert f'</h1>\n<p class="conclusion">{document["conclusion"]}' in (tmp_path / "report.html").read_text()
    logs = np.log(20 / (15 + np.array(waits) / 2))
    interval = np.exp(ttest_1samp(logs, 0).confidence_interval())
    assert document["policies"]["cpushare"]["against"]["fair"]["interval"] == pytest.approx(interval)


def test_one_seed_claims_nothing_about_noise():
    document = results_of({"cpushare": a_run(20), "stock": a_run(10)}).document()
    assert "25.0% more than under stock at 20.0 s; one seed cannot show" in document["conclusion"]


def test_results_are_also_by_namespace_whose_names_stay_text(tmp_path):
    terms = np.zeros(2, TERMS)
    terms["namespace"] = 1, 0
    named = replace(
        TWO_JOBS, workload=replace(TWO_JOBS.workload, namespaces=("=<b>", "ci"), task_terms=terms)
    )
    results = results_of({"stock": a_run(20, named)}, scenario=named)
    document = results.document()
    write_results(results, document, tmp_path)
    write_results(results, document, tmp_path)  # it knows them as its own
    delays = {name: found["delay_s"] for name, found in document["policies"]["stock"]["by_namespace"].items()}
    assert delays == {"=<b>": 20, "ci": 0}
    assert [row["namespace"] for row in csv.DictReader(jobs_csv(results).splitlines())] == ["ci", "'=<b>"]
    assert "=&lt;b&gt;" in (tmp_path / "report.html").read_text()
