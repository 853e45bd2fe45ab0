import json
import math

import pytest
import typer
from distributed import LocalCluster
from typer.testing import CliRunner

from allocator.errors import UserError
from cpushare.commands.size import command
from tests.support.workloads import EXACT, a_scenario, a_task
from trace_replay import scenario
from trace_replay.contenders import Contender
from trace_replay.experiments import sizing
from trace_replay.experiments.experiment import Experiment
from trace_replay.experiments.sizing.search import Search
from trace_replay.experiments.sizing.trial import Trial, attempt
from trace_replay.results.measure import measure
from trace_replay.results.summary import Case
from trace_replay.simulator import simulate
from trace_replay.simulator.unlimited import run_unlimited

BOTH = ["--policy", "stock", "--policy", "cpushare", "--node-cores", "4", "--workers", "1"]


@pytest.fixture
def size(tmp_path):
    app = typer.Typer()
    app.command()(command)

    def invoke(*arguments, columns="", row=None):
        """`row` is each of 16 jobs, which arrive together, ask for 2 cores and run for 100 s."""
        if row is not None:
            (tmp_path / "pods.csv").write_text(
                f"submitted,finished,cpu_request,{columns}\n" + f"0,100,2,{row}\n" * 16
            )
            arguments = (*arguments, "--trace", str(tmp_path / "pods.csv"))
        result = CliRunner().invoke(app, ["--out", str(tmp_path), *arguments], catch_exceptions=False)
        result.document = json.loads((tmp_path / "size.json").read_text())
        result.nodes = {name: found["nodes"] for name, found in result.document["policies"].items()}
        return result

    return invoke


def test_pods_that_use_a_quarter_need_a_fraction_of_the_nodes(size, tmp_path):
    result = size(*BOTH, "--within", "0.05", "--node-price", "0.5", columns="cpu_used", row="500m")
    assert result.exit_code == 0 and result.document["complete"]
    assert (
        result.nodes["stock"] == 8 and result.document["least"]["nodes"] == 2 <= result.nodes["cpushare"] <= 3
    )
    assert result.document["policies"]["stock"]["cost_per_month"] == 8 * 0.5 * 730
    assert result.stdout.startswith(result.document["conclusion"])
    assert f"saves {(8 - result.nodes['cpushare']) * 365:,} a month" in result.stdout
    assert "stock: 8" in (tmp_path / "size.svg").read_text()


@pytest.mark.parametrize(
    ("columns", "row", "options", "binds", "why"),
    [
        ("cpu_used", "", [], "cpu", "assumed to use, 100% of the CPU"),
        ("cpu_used,fixed", "500m,true", [], "cpu", "100% of the requested CPU is fixed"),
        ("cpu_used,memory_request", "500m,8Gi", ["--node-memory", "8"], "memory", "memory binds before CPU"),
        ("cpu_used", "500m", ["--pods-per-node", "1"], "pods", "the pod limit binds before CPU"),
    ],
)
def test_it_says_when_cpushare_would_not_help_and_why(size, columns, row, options, binds, why):
    result = size(*BOTH, "--within", "0.05", *options, columns=columns, row=row)
    assert result.nodes["cpushare"] == result.nodes["stock"] >= result.document["least"]["nodes"] > 1
    assert result.document["policies"]["cpushare"]["binds"] == binds
    assert "would not help" in result.stdout and why in result.stdout


def test_an_answer_for_a_part_of_the_work_says_so_first(size):
    assert (
        "(without the 16 of 32 jobs that fit no node)" in size(*BOTH, row="\n0,100,5,").document["conclusion"]
    )
    assert (
        "(for a sample of 50% of the jobs)" in size(*BOTH, "--sample", "0.5", row="").document["conclusion"]
    )


def test_the_answer_is_enough_over_all_seeds_and_one_node_fewer_is_not(size):
    result = size(
        "--workers",
        "1",
        "--max-pods",
        "300",
        "--seeds",
        "2",
        "--step",
        "0.4",
        "--node-cores",
        "4",
        "--policy",
        "fair-overcommit",
    )
    found = result.document["policies"]["fair-overcommit"]

    def mean(nodes):
        built = [scenario.build(max_pods=300, seed=seed, nodes=nodes, node_cores=4) for seed in (0, 1)]
        strategy = Contender(f"fair-overcommit:{found['ratio']}").strategy()
        times = [measure(one, simulate(one, strategy, step=0.4)).completion for one in built]
        return sum(map(sum, times)) / sum(map(len, times))

    assert mean(found["nodes"]) == pytest.approx(found["mean_jct_s"])
    assert found["mean_jct_s"] <= 1.1 * result.document["unlimited"]["mean_jct_s"] < mean(found["nodes"] - 1)


def test_dask_does_the_replays(size):
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp://", dashboard_address=None
    ) as dask:
        result = size(
            "--policy", "stock", "--node-cores", "4", "--dask", dask.scheduler_address, columns="pod", row=""
        )
        assert result.nodes == {"stock": 8}
        assert dask.scheduler.n_tasks == len(result.document["policies"]["stock"]["tried"])


def test_a_policy_that_fails_loses_only_its_own_answer(size, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(
        "from trace_replay.baselines import Stock\nclass Broken(Stock):\n def order(self, _): 1 / 0\n"
    )
    result = size(*BOTH, "--policy", f"{own}:Broken", columns="pod", row="")
    assert (result.exit_code, result.nodes["stock"], result.nodes[f"{own}:Broken"]) == (1, 8, None)
    assert "ZeroDivisionError" in result.document["errors"][0]


def test_a_percentage_is_no_fraction(size):
    with pytest.raises(UserError, match=r"such as 0\.1"):
        size("--within", "0")


def test_a_hopeless_replay_is_given_up_early():
    queue = a_scenario(*[(0, a_task(request=4000, duration=100))] * 50)
    case = Case(queue, measure(queue, run_unlimited(queue.workload, EXACT)))
    whole, cut = (
        attempt(Experiment(latencies=EXACT), case, Contender("fifo"), 1, most, print)
        for most in (math.inf, 1000)
    )
    assert whole.delay == pytest.approx(101 * 49 * 25, rel=0.01)
    assert cut.measures is None and 1000 < cut.delay < whole.delay / 50


@pytest.mark.parametrize("power", [1.5, 4, 10, 1000])
@pytest.mark.parametrize("answer", [11, 37, 350, 4000])
def test_the_search_needs_few_replays(power, answer):
    search = Search([Contender("stock")], allowed=1.0, least=answer // 3, first=answer * 2 // 3, most=50_000)
    while (nodes := search.next()) is not None:
        delay = math.exp(min(power * math.log((answer - 0.5) / nodes), 5))
        search.learn(
            [
                Trial(
                    nodes, search.contenders[0], min(delay, 3), delay <= 1, {"jobs": 1} if delay < 3 else None
                )
            ]
        )
    assert answer <= search.enough.nodes <= answer * 1.005
    assert len(search.trials) <= (6 if power < 100 else 13)


def test_ctrl_c_at_any_trial_keeps_what_was_learnt(size, monkeypatch):
    def twice_and_interrupted(work, _, on_result, *__):
        outcome = work[0](print)
        on_result(0, outcome)
        on_result(0, outcome)
        raise KeyboardInterrupt

    monkeypatch.setattr(sizing, "sweep", twice_and_interrupted)
    result = size("--policy", "stock", "--node-cores", "4", columns="cpu_used", row="100m")
    assert (result.exit_code, result.document["complete"], result.nodes) == (130, False, {"stock": None})
    assert len(result.document["policies"]["stock"]["tried"]) == 1
