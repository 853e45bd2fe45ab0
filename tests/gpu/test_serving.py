"""How `serve` treats cards that win, lose, lie, fail or hang. Those are stand-ins that compute on the CPU."""

import asyncio
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from allocator import scoring
from allocator.certificate import certifying
from allocator.clstm import fused, model
from allocator.generating import generate
from allocator.problems import Problems
from allocator.solvers import devices, network, solve_batch, staging
from tests.support import parity, warps
from tests.support.problems import every_kind

solving = pytest.importorskip("scheduler.control.solving", reason="needs all that `serve` does")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(warps.SIMULATED, reason="runs without the simulator")]
SMALL, LARGE = (generate("cluster", nodes, 32, 1) for nodes in (2, 1000))


class Card:
    """A `Launcher`, which calls `mischief` with each sheet that it has answered."""

    def __init__(self, mischief=lambda sheet: None):
        self.mischief, self.launches = mischief, 0

    @contextmanager
    def blank_sheet(self, problems, warm):
        jobs, answers = len(problems.request), np.empty(len(problems), certifying.ANSWER)
        sheet = certifying.Sheet.of(problems, np.empty(jobs * warm), np.empty(jobs), answers)
        yield certifying.Sheet(*(array.copy() for array in sheet))

    def launch(self, sheet, iterations):
        self.launches += 1
        certifying.triage(sheet)
        fused.run(sheet, iterations, model.default().packed)
        certified = sheet.answers["state"] == certifying.CERTIFIED
        others = sheet.answers[~certified]
        certifying.certify(sheet, False, 0.0, 0)
        sheet.answers[~certified] = others
        self.mischief(sheet)


@pytest.fixture
def serve(monkeypatch):
    """Starts the solver as `serve` does. The card takes `seconds` for any batch, and the CPU 1 µs a node."""

    def start(card, seconds=1e-4, expect_gpu=True):
        def seconds_by_size(solver):
            return np.full(4, seconds) if solver.device == "cuda" else 1e-6 * np.array(devices.TIMED_NODES)

        monkeypatch.setattr(devices, "seconds_by_size", seconds_by_size)
        monkeypatch.setattr(devices, "_DRIVER_FILES", ())
        if card:
            monkeypatch.setattr(devices, "open_gpu", lambda model: card)
        metrics = solving.Metrics()
        served = solving.Solving("clstm", metrics, expect_gpu)
        served.warm_up()
        for thread in threading.enumerate():
            if thread.name == "gpu":
                thread.join()

        def solve(problems):
            batch = SimpleNamespace(problems=problems, start=None, price=None)
            found = asyncio.run(served.solve(batch))
            assert not scoring.infeasible(problems, found.shares).any()
            best = solve_batch(problems, "exact").utility
            assert scoring.gain(problems, found.utility, best).min() > 0.999
            return found.statistics.device

        def metric(name, **labels):
            return metrics.registry.get_sample_value(f"cpushare_{name}", labels)

        def trouble():
            return metric("gpu_failing"), metric("solver_errors_total", kind="device")

        return SimpleNamespace(solve=solve, metric=metric, trouble=trouble, solver=served.solver)

    return start


def test_large_batches_go_to_a_card_that_wins_them_and_may_grow(serve):
    served = serve(Card())
    assert [served.solve(LARGE), served.solve(SMALL)] == ["cuda", "cpu"]
    assert served.solver.batch_jobs >= 5000 * 32
    assert served.metric("solves_total", device="cuda") == 1
    assert served.trouble() == (0, 0)


def test_a_card_that_never_wins_is_left_idle_unless_it_is_named(serve, monkeypatch):
    served = serve(Card(), seconds=1)
    assert (served.solve(LARGE), served.solver.batch_jobs, served.trouble()) == ("cpu", 8192, (0, 0))
    monkeypatch.setenv("CPUSHARE_DEVICE", "cuda")
    assert serve(Card(), seconds=1).solve(SMALL) == "cuda"


@pytest.mark.parametrize(("expected", "trouble"), [(True, (1, 1)), (False, (0, 0))])
def test_a_missing_card_is_trouble_only_if_one_was_asked_for(serve, caplog, expected, trouble):
    served = serve(None, expect_gpu=expected)
    assert (served.solve(LARGE), served.trouble()) == ("cpu", trouble)
    assert ("no NVIDIA device" in caplog.text) == expected


def test_a_card_whose_network_is_wrong_is_never_used(serve, caplog):
    def give_up(sheet):
        sheet.answers["state"], sheet.shares[:] = certifying.PROPOSED, sheet.jobs["floor"]

    served = serve(Card(give_up))
    assert (served.solve(LARGE), served.trouble()) == ("cpu", (1, 1))
    assert "disagrees" in caplog.text


def test_an_honest_card_is_not_accused_on_hostile_problems(monkeypatch):
    monkeypatch.setattr(staging, "_SOLVED_AGAIN", 10**9)
    problems = Problems.join([generate("wild", 20_000, 5, 2), every_kind(100)])
    for start in parity.STARTS:
        network.OnGpu(Card(), model.default()).solve(problems, *parity.start_of(problems, start))


def one_share_is_nan(sheet):
    sheet.shares[-1] = np.nan


def one_node_is_overfull(sheet):
    sheet.shares[-32:] = sheet.jobs["ceiling"][-32:]


def one_node_is_skipped(sheet):
    sheet.answers["state"][7] = certifying.OPEN


def one_node_is_called_infeasible(sheet):
    sheet.answers["state"][7] = certifying.INFEASIBLE


def one_node_is_poor_and_approved(sheet):
    sheet.shares[7 * 32 : 8 * 32] = LARGE.floor[7 * 32 : 8 * 32]
    sheet.answers["utility"][7] = scoring.utility_at(LARGE, LARGE.floor)[7]


def shares_are_feasible_and_poor(sheet):
    sheet.shares[:] = sheet.jobs["floor"]


def bounds_are_lowered_to_match(sheet):
    shares_are_feasible_and_poor(sheet)
    sheet.answers["utility"] = sheet.answers["bound"] = scoring.utility_at(LARGE, LARGE.floor)


@pytest.mark.parametrize(
    "lie",
    [
        one_share_is_nan,
        one_node_is_overfull,
        one_node_is_skipped,
        one_node_is_called_infeasible,
        one_node_is_poor_and_approved,
        shares_are_feasible_and_poor,
        bounds_are_lowered_to_match,
    ],
)
def test_a_card_that_lies_later_is_caught_and_not_asked_again(serve, monkeypatch, lie):
    monkeypatch.setattr(devices, "RETRY_SECONDS", 0)
    card = Card()
    served = serve(card)
    card.mischief, card.launches = lie, 0
    assert [served.solve(LARGE), served.solve(LARGE)] == ["cpu", "cpu"]
    assert (card.launches, served.trouble(), served.solver.batch_jobs) == (1, (1, 1), 8192)


def test_a_card_that_fails_rests_and_is_tried_again(serve, monkeypatch):
    card = Card()
    served = serve(card)
    card.mischief, card.launches = lambda sheet: 1 / 0, 0
    assert [served.solve(LARGE), served.solve(LARGE)] == ["cpu", "cpu"]
    assert (card.launches, served.trouble()) == (1, (1, 1))
    card.mischief = lambda sheet: None
    monkeypatch.setattr(
        devices, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + devices.RETRY_SECONDS)
    )
    assert (served.solve(SMALL), served.trouble(), served.solver.batch_jobs) == ("cuda", (0, 1), 160_000)


def test_price_search_answers_while_a_card_hangs(serve, monkeypatch):
    card, freed = Card(), threading.Event()
    served = serve(card)
    card.mischief, card.launches = lambda sheet: freed.wait(60), 0
    monkeypatch.setattr(solving, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(devices, "BATCH_SECONDS", 0.5)
    assert [served.solve(LARGE), served.solve(LARGE)] == ["cpu", "cpu"]
    assert (card.launches, served.metric("solver_errors_total", kind="solve")) == (1, 2)
    assert served.metric("gpu_failing") == 1
    freed.set()


def test_a_card_that_hangs_holds_up_only_one_caller(serve):
    card, freed = Card(), threading.Event()
    solver = serve(card).solver
    card.mischief, card.launches = lambda sheet: freed.wait(60), 0
    threading.Thread(target=solver.solve, args=[LARGE]).start()
    while not card.launches:
        time.sleep(0.01)
    assert (solver.solve(LARGE).statistics.device, card.launches) == ("cpu", 1)
    freed.set()


def test_price_search_answers_for_a_failing_solver_which_is_tried_ever_less_often(serve, monkeypatch):
    served, tries, clock = serve(None, expect_gpu=False), [], SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(solving, "time", clock)
    monkeypatch.setattr(served.solver, "solve", lambda *_: tries.append(now) or 1 / 0)
    for now in range(20):  # noqa: B007
        served.solve(SMALL)
    assert tries == [0, 1, 3, 7, 15]
