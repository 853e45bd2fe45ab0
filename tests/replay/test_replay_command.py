import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import typer
from distributed import LocalCluster
from typer.testing import CliRunner

from allocator.errors import UserError
from benchmarks.harness import replay as benchmark
from cpushare.commands.replay import command
from tests.support.trace_files import a_trace
from trace_replay import memory
from trace_replay.clusters.replay import live
from trace_replay.contenders import POLICIES, choose
from trace_replay.experiments import experiment, terminal
from trace_replay.experiments.sweep import sweep

EXAMPLE = f"{Path(__file__).parents[2]}/examples/least_served_policy.py:LeastServed"
SMALL = ["--max-pods", "300", "--load", "1.6", "--step", "0.4"]
OWN_POLICIES = """
import os, pathlib, sys, time
from trace_replay.baselines import Stock

class Broken(Stock):
    def order(self, waiting):
        return 1 / 0

class Slow(Stock):
    def entry_share(self, waiting):
        return waiting.request

class Stuck(Stock):
    def order(self, waiting):
        pathlib.Path(__file__).with_name("stuck-" + type(self).__name__).touch()
        time.sleep(600)

class AlsoStuck(Stuck):
    pass

class Exits(Stock):
    def order(self, waiting):
        sys.exit("no model file")

class Killed(Stock):
    def order(self, waiting):
        os.kill(os.getpid(), 9)

class Reader(Stock):
    def order(self, waiting):
        raise RuntimeError((pathlib.Path(__file__).parent / "out/jobs.csv").read_text().split()[1])
"""


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "own.py"
    path.write_text(OWN_POLICIES)
    return path


@pytest.fixture
def replay(tmp_path):
    app = typer.Typer()
    app.command()(command)

    def invoke(*arguments):
        result = CliRunner().invoke(app, ["--out", str(tmp_path / "out"), *arguments], catch_exceptions=False)
        written = tmp_path / "out/results.json"
        result.document = json.loads(written.read_text()) if written.exists() else None
        return result

    return invoke


def test_without_a_policy_all_are_compared_and_the_three_files_are_written(replay, tmp_path):
    result = replay(*SMALL, "--workers", "1")
    assert result.exit_code == 0
    assert (result.document["format_version"], result.document["complete"]) == (1, True)
    assert tuple(result.document["policies"]) == POLICIES
    for name, figures in result.document["policies"].items():
        assert figures["jobs"] == figures["jobs_finished"] > 0
        assert figures["capacity_violations"] == 0
        assert f"{figures['mean_jct_s']:,.1f}" in next(
            x for x in result.stdout.splitlines() if x.startswith(name) and "all" in x.split()
        )
    assert "Synthetic" in result.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "jobs.csv",
        "report.html",
        "results.json",
    ]


@pytest.mark.parametrize("name", ["results.json", "jobs.csv", "report.html"])
def test_a_file_of_the_users_is_not_overwritten_even_beside_an_earlier_replays(replay, tmp_path, name):
    assert replay(*SMALL, "--policy", "unlimited").exit_code == 0
    (tmp_path / "out" / name).write_text('{"format_version": 1, "mine": true}')
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with pytest.raises(UserError, match=f"{name} was not written by this command"):
        replay(*SMALL, "--policy", "stock")
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("stage", ["reading", "measuring", "unforeseen"])
def test_too_large_a_replay_ends_with_advice(replay, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(memory, "available", lambda: {"reading": 10, "measuring": 1000}.get(stage, 1e12))
    monkeypatch.setattr(experiment, "run_unlimited", lambda *_: bytearray(1 << 60))
    message = "memory ran out" if stage == "unforeseen" else "9 pods need at least"
    with pytest.raises(UserError, match=f"{message}.* a smaller --sample"):
        replay("--trace", str(a_trace(tmp_path / "trace")))


def test_a_sweep_gives_the_same_results_in_one_process_in_several_and_on_dask(replay, own):
    options = [*SMALL, "--load", "1", "--seeds", "2", "--policy", "fair", f"{own}:Slow"]
    alone = replay(*options, "--workers", "1").document
    assert [len(load["policies"]["fair"]["seeds"]) for load in alone["loads"]] == [2, 2]
    assert replay(*options, "--workers", "2").document == alone
    quiet = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(1, 1, processes=False, protocol="tcp", host="127.0.0.1", **quiet) as cluster:
        assert replay(*options, "--dask", cluster.scheduler_address).document == alone


def test_a_users_policy_travels_with_its_source(own):
    (contender,) = choose([f"{own}:Slow"])[f"{own}:Slow"]
    own.unlink()
    assert type(contender.strategy()).__name__ == "Slow"


def test_the_check_passes_a_winner_and_fails_a_loser(replay, own):
    assert replay(*SMALL, "--workers", "1", "--check", "--policy", EXAMPLE, "stock").exit_code == 0
    result = replay(*SMALL, "--workers", "1", "--check", "--policy", f"{own}:Slow", "fair-overcommit:0.5")
    assert result.exit_code == 1
    assert "under fair-overcommit:0.5" in result.stderr


def test_a_policy_that_raises_is_named_with_its_line_and_the_other_runs_are_kept(replay, own):
    result = replay(*SMALL, "--workers", "1", "--policy", f"{own}:Broken", "stock")
    assert result.exit_code == 1
    assert "ZeroDivisionError: division by zero (own.py, line 7)" in result.stdout
    assert list(result.document["policies"]) == ["stock"]


def test_a_policy_that_exits_fails_only_its_own_run(replay, own):
    result = replay(*SMALL, "--workers", "1", "--policy", f"{own}:Exits", "stock")
    assert "SystemExit: no model file (own.py, line" in result.stdout
    assert (result.exit_code, list(result.document["policies"])) == (1, ["stock"])


def test_a_killed_worker_fails_only_its_own_run(replay, own):
    result = replay(*SMALL, "--workers", "2", "--policy", f"{own}:Killed", "stock", "fair", "fifo")
    (error,) = result.document["errors"]
    assert "Killed failed at load 1.6, seed 0: its process was killed" in error
    assert list(result.document["policies"]) == ["stock", "fair", "fifo"]


def test_a_long_replay_saves_as_it_goes(replay, own, monkeypatch):
    monkeypatch.setattr(terminal, "SAVE_EVERY", 0)
    (seen,) = replay(*SMALL, "--workers", "1", "--policy", "stock", f"{own}:Reader").document["errors"]
    assert "RuntimeError: 1.6,0,stock,job-" in seen


def test_a_closed_pipe_loses_no_run(tmp_path):
    command = [sys.executable, "-m", "cpushare", "replay", *SMALL, "--policy", "stock", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert json.loads((tmp_path / "results.json").read_text())["complete"]


def test_only_runs_that_have_begun_are_asked_for_their_progress():
    results, ahead = [], []
    sweep(
        [callable] * 50,
        lambda index, _: ahead.append(index - len(results)),
        lambda _, result: results.append(result),
        workers=2,
    )
    assert results == [True] * 50
    assert max(ahead) < 4


def test_seeds_that_change_nothing_are_not_passed_off_as_repeats(replay, tmp_path):
    result = replay("--trace", a_trace(tmp_path), "--seeds", "3", "--policy", "stock")
    figures = result.document["policies"]["stock"]
    assert (figures["jobs"], figures["spread"]["delay_s"]) == (3, None)
    assert "Left out 2 seeds (1, 2): they give the same jobs and nodes" in result.stdout


@pytest.mark.parametrize("mistake", [["--policy", "stok"], ["--trace", "absent"], ["--load", "0"]])
def test_no_cluster_is_made_for_a_replay_that_cannot_run(replay, monkeypatch, mistake):
    monkeypatch.setattr(live, "kind_site", lambda *_: pytest.fail("a cluster was made"))
    with pytest.raises(UserError):
        replay("--cluster", "kind", *mistake)


def test_a_replay_in_which_nothing_ran_leaves_earlier_results_alone(replay, own):
    earlier = replay(*SMALL, "--policy", "stock").document
    result = replay(*SMALL, "--policy", f"{own}:Broken")
    assert (result.exit_code, result.document) == (1, earlier)


def test_options_reach_the_model_and_the_policy(replay):
    def figures(*options):
        return replay(*SMALL, "--policy", "cpushare", *options).document["policies"]["cpushare"]

    usual = figures()
    assert figures("--alpha", "1")["resizes"] == 0 < usual["resizes"]
    assert figures("--set", "headroom=0.4")["committed"] < usual["committed"]
    assert figures("--start-latency", "20")["mean_jct_s"] > usual["mean_jct_s"] + 19


def test_a_high_floor_does_not_hobble_a_baseline(replay):
    usual, high = (
        replay(*SMALL, "--policy", "overcommit:0.25", "--alpha", a).document for a in ("0.25", "1")
    )
    assert usual["policies"] == high["policies"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "stok"], "unknown policy 'stok': choose from cpushare, stock"),
        (["--policy", "stock:0.5"], "unknown policy"),
        (["--policy", "overcommit:2"], "at most 1"),
        (["--policy", "overcommit:nan"], "must be a number"),
        (["--policy", "cpushare:best"], "the solvers are clstm"),
        (["--policy", "cpushare:luck=off"], "choose from resizes=off"),
        (["--policy", "fair-static:100"], "at most 1"),
        (["--policy", "missing.py:Mine"], "missing.py"),
        (["--alpha", "0"], "--alpha"),
        (["--beta", "nan"], "--beta"),
        (["--load", "-1"], "--load"),
        (["--start-latency", "inf"], "--start-latency"),
        (["--set", "head=1"], "headroom"),
        (["--set", "headroom=2"], "headroom"),
        (["--step", "0"], "--step"),
        (["--burn"], "for a real cluster"),
        (["--cluster", "local", "--workers", "2"], "for the simulator"),
        (["--cluster", "local", "--kubeconfig", __file__], "--cluster local makes a cluster of its own"),
        (["--trace", "absent", "--load", "0"], "--load"),
        (["--out", f"{__file__}/below"], "cannot write"),
    ],
)
def test_a_bad_option_is_refused_by_name_before_anything_runs(replay, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        replay(*arguments)
    assert not (tmp_path / "out").exists()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_keeps_the_finished_runs_and_no_ending_leaves_a_worker(own, tmp_path, ending):
    policies = ["--policy", "stock", f"{own}:Stuck", f"{own}:AlsoStuck"]
    process = subprocess.Popen(
        [sys.executable, "-m", "cpushare", "replay", *SMALL, *policies, "--workers", "2", "--out", tmp_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        # Both workers are stuck only once one of them has finished `stock`.
        wait_until(lambda: len(list(tmp_path.glob("stuck-*"))) == 2 or process.poll() is not None)
        workers = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert len(workers) >= 2
    wait_until(lambda: not any(map(is_alive, workers)))
    if ending == signal.SIGINT:
        document = json.loads((tmp_path / "results.json").read_text())
        assert (process.returncode, document["complete"], list(document["policies"])) == (
            130,
            False,
            ["stock"],
        )
        assert "Traceback" not in output


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_the_benchmark_has_a_row_for_each_size():
    small, large = (
        int(row.split("|")[2].replace(",", "")) for row in [*benchmark.run(None, 1000, ["stock"], 1.4)][2:]
    )
    assert large > 5 * small
