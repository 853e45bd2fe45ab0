"""The policy is Python to mypy and to a debugger, whatever Numba makes of it."""

import os
import subprocess
import sys

import pytest

from scheduler.policy import Strategy
from scheduler.policy.strategy import Switches
from trace_replay import scenario
from trace_replay.simulator import simulate

REPLAY = """
from trace_replay import scenario
from trace_replay.simulator import simulate
run = simulate(scenario.build(max_pods=120, load=2), solver="price")
print(run.running_resizes, run.ended.tolist(), run.shares.share.tolist())
"""


def test_a_replay_gives_the_same_record_uncompiled():
    compiled, plain = (
        subprocess.check_output(
            [sys.executable, "-c", REPLAY], env=os.environ | {"CPUSHARE_UNCOMPILED": package}
        )
        for package in ("", "scheduler.policy")
    )
    assert compiled == plain
    assert int(plain.split()[0]) > 0


def test_mypy_catches_a_misspelt_field_of_a_row(tmp_path):
    program = "from scheduler.policy.state.rows import Tables\nt: Tables\nt.pods[0].resizing.tagret = 1"
    command = [
        sys.executable,
        "-m",
        "mypy",
        f"--cache-dir={tmp_path}",
        "--config-file=",
        "--follow-imports=silent",
    ]
    found = subprocess.run(
        [*command, "--no-site-packages", "--command", program], capture_output=True, text=True
    )
    assert '"Resizing" has no attribute "tagret"' in found.stdout


@pytest.mark.parametrize("name", Switches._fields)
def test_a_strategy_turns_off_one_idea_alone(name):
    strategy = type("Without", (Strategy,), {name: False})()
    assert [field for field in Switches._fields if not getattr(strategy.switches, field)] == [name]
    run = simulate(scenario.build(max_pods=60, load=2), strategy, solver="price")
    assert (run.capacity_violations, run.notes) == (0, [])
