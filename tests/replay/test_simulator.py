from dataclasses import replace

import numpy as np
import pytest

from allocator.problems import Problems
from allocator.solvers import solve_batch
from scheduler.policy import Policy, Settings, Strategy
from scheduler.policy.facts import Releases, Reservation, Resizes
from scheduler.policy.strategy import Order, Waiting
from tests.support.workloads import EXACT, a_scenario, a_task
from trace_replay import scenario as scenarios
from trace_replay.contenders import Contender, choose
from trace_replay.results.measure import measure
from trace_replay.simulator import simulate, solve_gaps, usual_step
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.progress import Progress
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.traces import synthetic

POLICIES = [
    "cpushare",
    "stock",
    "overcommit:0.25",
    "fair",
    "fair-overcommit:0.5",
    "right-sized:1.15",
    "fair-static:0.5",
]


def run(scenario, spec, latencies=EXACT, **more):
    return simulate(scenario, Contender(spec).strategy(), latencies=latencies, **more)


@pytest.fixture(scope="module")
def busy():
    return scenarios.build(max_pods=600, load=1.6, seed=1)


def test_a_task_is_created_at_the_moment_when_the_last_pod_of_its_parents_ends():
    diamond = (5, a_task(after=[1, 2]), a_task(pods=2, after=[3]), a_task(after=[3]), a_task())
    progress = Progress(a_scenario(diamond).workload)
    assert (progress.next_arrival(), progress.due(4.9).tolist(), progress.due(6).tolist()) == (5, [], [4])
    progress.finish(4, 7.25)
    assert progress.due(8).tolist() == [1, 2, 3]
    progress.finish([1, 3], [9.5, 9.0])
    assert progress.due(10).tolist() == []
    progress.finish(2, 9.25)
    assert progress.due(11).tolist() == [0]
    assert progress.created.tolist() == [9.5, 7.25, 7.25, 7.25, 5]


@pytest.mark.parametrize(("spec", "waits"), [("fifo", True), ("cpushare", False)])
def test_a_gang_starts_as_one_and_under_cpushare_without_waiting_for_full_requests(spec, waits):
    record = run(a_scenario((0, a_task(request=2000)), (2, a_task(pods=3, min_pods=3))), spec)
    assert (record.bound[1:] > 10).tolist() == [waits] * 3


def test_a_gang_s_succeeded_members_count_for_its_later_ones():
    stages = (0, a_task(pods=3, min_pods=3), a_task(min_pods=3, after=[0]))
    assert np.isfinite(run(a_scenario(stages), "cpushare").ended).all()


def test_the_unlimited_cluster_pays_a_start_up_for_each_stage():
    chain = (3, a_task(pods=50, duration=10), a_task(duration=5, after=[0]))
    assert run_unlimited(a_scenario(chain).workload, EXACT).ended.max() == 3 + 11 + 6


@pytest.mark.parametrize("spec", POLICIES)
def test_with_room_to_spare_every_pod_ends_exactly_as_on_the_unlimited_cluster(busy, spec):
    roomy = replace(busy, nodes=replace(busy.nodes, cpu=busy.nodes.cpu * 100, memory=busy.nodes.memory * 100))
    ideal = run_unlimited(busy.workload, Latencies())
    assert run(roomy, spec, Latencies(), step=0.45).ended == pytest.approx(ideal.ended, abs=1e-6)


@pytest.mark.parametrize("spec", POLICIES)
def test_on_a_crowded_cluster_all_work_is_done_within_capacity_and_no_pod_beats_physics(busy, spec):
    record, workload = run(busy, spec, Latencies(), step=0.45), busy.workload
    assert (record.capacity_violations, record.pods_failed) == (0, 0)
    assert (record.bound >= record.created - 1e-9).all()
    assert record.started - record.bound == pytest.approx(Latencies().start_of(np.arange(len(record.bound))))
    assert (record.ended - record.started >= workload.pod_duration - 1e-6).all()
    assert record.used[-1][1] == pytest.approx(workload.pod_duration @ workload.pod_demand)
    assert measure(busy, record).timeline.used.max() <= 1 + 1e-9


def test_the_same_seed_gives_the_same_record(busy):
    first, second = (run(busy, "cpushare", Latencies()) for _ in range(2))
    assert first.running_resizes > 0
    assert np.array_equal(first.ended, second.ended)
    assert np.array_equal(first.shares, second.shares)


def test_the_step_does_not_bias_how_fast_a_queue_drains():
    queue = a_scenario((0, a_task(pods=200, request=4000)))
    queue.workload.pod_duration[:] = np.random.default_rng(0).uniform(1, 3, 200)
    without_steps = (1 + queue.workload.pod_duration).sum()  # rounding up would add 50 s
    assert run(queue, "stock", step=0.5).ended.max() == pytest.approx(without_steps, abs=5)


def test_idle_and_steady_time_is_skipped():
    steps = []
    record = run(a_scenario((0, a_task()), (1e7, a_task(duration=1e7))), "cpushare", on_progress=steps.append)
    assert record.ended.tolist() == pytest.approx([11, 2e7 + 1], abs=1e-3)
    assert len(steps) < 50


@pytest.mark.parametrize("spec", POLICIES[:2])
def test_a_queue_that_waits_for_days_costs_few_steps_a_pod(spec):
    steps = []
    jobs = [(1000 * n, a_task(request=2000, duration=1e5 + 1000 * n)) for n in range(30)]
    record = run(a_scenario(*jobs, memory=3), spec, on_progress=steps.append)
    assert np.isfinite(record.ended).all()
    assert len(steps) < 12 * len(jobs)


@pytest.mark.parametrize("spec", POLICIES[:3])
@pytest.mark.parametrize("limit", [{"memory": 2}, {"slots": 2}])
def test_memory_and_the_pod_limit_bind(spec, limit):
    record = run(a_scenario((0, a_task(pods=3, request=100)), **limit), spec)
    assert np.sort(record.bound) == pytest.approx([0, 0, 11], abs=0.5)


def test_fifo_serves_the_oldest_pod_that_fits():
    jobs = (0, a_task(request=3000)), (1, a_task(request=3000)), (2, a_task(request=3000)), (3, a_task())
    assert run(a_scenario(*jobs), "fifo").bound == pytest.approx([0, 11, 22, 3], abs=0.6)


def test_stock_keeps_the_order_of_a_queue_that_it_gets_through_between_two_ends():
    jobs = [(at, a_task(request=3000)) for at in range(4)]
    assert run(a_scenario(*jobs), "stock").bound == pytest.approx([0, 11, 22, 33], abs=0.6)


def stock_s_fronts(*rounds):
    """Each round is when a pod last ended, and the waiting pods by when they were created."""
    stock, blank = Contender("stock").strategy(), Waiting(*[None] * len(Waiting._fields))
    for freed_at, pods in rounds:
        columns = {"created": np.array([*pods], float), "pods": np.array([*pods.values()])}
        key = stock.order(blank._replace(room_freed_at=freed_at, **columns)).key
        yield [*pods][key.argmin()]


def test_stock_goes_round_a_queue_that_it_cannot_get_through():
    pods = {2: 1000, 1: 1000, 3: 500}
    ends = 10, 10.25, 10.5, 10.5, 11, 11.25, 20.5  # it tries 500 pods in a quarter of a second
    assert [*stock_s_fronts(*((at, pods) for at in ends))] == [1, 1, 2, 2, 3, 1, 1]


@pytest.mark.parametrize(("ended", "front"), [(10.5, 9), (12, 1)])
def test_stock_tries_a_new_pod_ahead_of_those_that_back_off_and_then_behind_them(ended, front):
    both = {1: 5, 9: 5}
    rounds = (10, {1: 5}), (ended, both), (ended, both), (ended + 0.5, both)
    assert [*stock_s_fronts(*rounds)] == [1, front, front, 1]


def test_stock_s_attempts_on_a_batch_that_has_left_do_not_count_against_the_next():
    rest = {2: 600, 3: 1000}
    assert [*stock_s_fronts((10, {1: 1000} | rest), (10.25, {1: 1000} | rest), (10.5, rest))] == [1, 1, 2]


def test_stock_puts_a_batch_that_returns_at_the_back():
    assert [*stock_s_fronts((10, {1: 5, 2: 5}), (20, {2: 5}), (30, {1: 5, 2: 5}))] == [1, 2, 2]


def test_a_strategy_is_told_when_a_pod_last_ended():
    strategy, told = Contender("fifo").strategy(), set()
    strategy.order = lambda waiting: told.add(round(waiting.room_freed_at)) or Order(0.0)
    simulate(a_scenario((0, a_task(pods=3, request=3000))), strategy, latencies=EXACT)
    assert told == {0, 11, 22}


def test_stock_spreads_pods_over_the_least_allocated_nodes():
    greedy = (0, a_task(pods=2, request=1000, demand=4000))
    assert run(a_scenario(greedy, nodes=2), "stock").ended == pytest.approx([11, 11])


def test_fair_lets_a_small_job_pass_a_large_one_and_fifo_does_not():
    scenario = a_scenario((0, a_task(pods=40)), (1, a_task()))
    assert run(scenario, "fair").bound[-1] < 12 < 100 < run(scenario, "fifo").bound[-1]


def test_overcommit_admits_more_pods_which_share_the_same_cores():
    record = run(a_scenario((0, a_task(pods=8))), "overcommit:0.5")
    assert record.ended == pytest.approx([21] * 8)
    assert (record.resizes, record.running_resizes) == (8, 0)


def test_right_sizing_starts_from_the_request_and_learns_only_from_measurements():
    scenario = a_scenario((0, a_task(pods=8, duration=100, demand=200)), cpu=4500)
    record = run(scenario, "right-sized:1.15")
    assert record.shares.share[:6].tolist() == [1000] * 4 + [230] * 2
    assert record.bound[4] == pytest.approx(15, abs=0.5)


@pytest.mark.parametrize(
    ("pods", "alpha", "share"), [(2, 0.5, 1000), (8, 0.5, 500), (40, 0.5, 250), (80, 0.1, 100)]
)
def test_fair_static_fixes_a_share_from_the_job_s_size_and_never_resizes(pods, alpha, share):
    record = run(a_scenario((0, a_task(pods=pods)), (1, a_task())), "fair-static:1", alpha=alpha)
    shares = dict(zip(record.shares.pod.tolist(), record.shares.share.tolist(), strict=True))
    assert (shares[0], shares[pods], record.running_resizes) == (share, 1000, 0)


def test_each_ablation_turns_one_switch_off_and_every_switch_has_one():
    whole, *others = (
        contender.strategy().switches for (contender,) in choose(["cpushare:each=off"]).values()
    )
    assert all(whole)
    assert others == [whole._replace(**{switch: False}) for switch in whole._fields]


def test_cpushare_shrinks_residents_for_a_newcomer_that_stock_keeps_waiting_and_then_restores_them():
    scenario = a_scenario((0, a_task(pods=2, request=2000, duration=200, demand=1000)), (5, a_task()))
    assert run(scenario, "stock").bound[2] > 200
    record = run(scenario, "cpushare")
    assert record.bound[2] < 8
    resident = record.shares.pod < 2
    assert record.shares.share[resident].min() < 2000
    assert [record.shares.share[record.shares.pod == pod][-1] for pod in (0, 1)] == [2000, 2000]
    assert record.running_resizes == resident.sum() - 2


def test_no_policy_is_told_how_long_a_pod_runs_or_what_it_will_use(monkeypatch):
    seen = []
    observe = Policy.observe_pods
    monkeypatch.setattr(
        Policy, "observe_pods", lambda self, facts, now: (seen.append(facts), observe(self, facts, now))
    )
    first_facts = []
    for duration, demand in ((10, 100), (500, 3000)):
        seen.clear()
        run(a_scenario((0, a_task(duration=duration, demand=demand))), "cpushare")
        first_facts.append(np.concatenate(seen).tolist())
    assert first_facts[0] == first_facts[1]


def reckless(monkeypatch, change):
    tick = Policy.tick
    monkeypatch.setattr(Policy, "tick", lambda self, now: change(tick(self, now), now))


def test_a_binding_that_does_not_fit_is_counted_and_its_pod_fails(monkeypatch):
    everyone = Releases(np.arange(2), np.full(2, 3000), np.zeros(2, np.int64))
    reckless(monkeypatch, lambda plan, now: plan._replace(releases=everyone) if now == 0 else plan)
    monkeypatch.setattr(Policy, "reserve_all", lambda self, pods, *_: np.full(len(pods), Reservation.GRANTED))
    scenario = a_scenario((0, a_task(request=3000)), (0, a_task(request=3000)))
    record = run(scenario, "stock")
    assert record.capacity_violations > 0
    assert record.pods_failed == 1
    assert measure(scenario, record).completion == pytest.approx([11, np.nan], nan_ok=True)


def test_a_grow_that_does_not_fit_is_counted(monkeypatch):
    grow = Resizes(np.array([0]), np.array([3500]), np.array([0]))
    reckless(monkeypatch, lambda plan, now: plan._replace(resizes=grow) if now == 1 else plan)
    assert run(a_scenario((0, a_task(pods=2))), "stock").capacity_violations == 1


def test_a_pod_that_is_never_placed_ends_the_run_with_a_note():
    record = run(a_scenario((0, a_task()), (0, a_task(memory=5000))), "cpushare")
    assert np.isnan(record.ended).tolist() == [False, True]
    assert "never placed 1 pods" in record.notes[0]


def test_a_planner_changes_where_pods_go_and_keeps_within_capacity(busy):
    usual, planned = (simulate(busy, Strategy(), Settings(planner=name)) for name in ("none", "greedy"))
    assert planned.capacity_violations == 0
    assert np.isfinite(planned.ended).all()
    assert not np.array_equal(usual.ended, planned.ended)


def test_a_solves_gap_is_the_part_of_the_possible_gain_that_it_misses():
    ones = np.ones(4)
    weights = np.array([3.0, 1, 1, 1])
    problems = Problems([1.0, 5.0], [0, 2, 4], ones, ones / 4, ones, weights, ones / 20, 0 * ones)
    floors, even, best = (
        weights[:2] @ np.log(np.add(x, 0.05)) for x in ([0.25] * 2, [0.5] * 2, [0.75, 0.25])
    )
    gaps = solve_gaps(problems, solve_batch(problems, "proportional"))
    assert gaps == pytest.approx([(best - even) / (best - floors)], abs=1e-3)


def test_on_an_overloaded_cluster_cpushare_keeps_its_lead_over_the_best_baseline():
    scenario = scenarios.build(synthetic.generate(0, 15_000), load=1.6, node_cores=32)
    ideal = measure(scenario, run_unlimited(scenario.workload, Latencies())).completion.mean()
    ours, *theirs = (
        measure(scenario, run(scenario, one.spec, Latencies(), step=0.5)).completion.mean() - ideal
        for contenders in choose(["cpushare", "fair-static", "fair-overcommit", "right-sized"]).values()
        for one in contenders
    )
    assert 0 < ours < 0.8 * min(theirs)


def test_the_real_trace_replays_whole_within_capacity(test_data):
    scenario = scenarios.build(test_data / "traces/half-hour", sample=0.1, max_pods=2000, load=1.4)
    record = simulate(scenario, step=0.45)
    assert np.isfinite(record.ended).all()
    assert record.capacity_violations == 0


def test_only_many_long_jobs_over_a_long_time_get_longer_steps():
    def step(pods, duration, window):
        return usual_step(a_scenario((0, a_task(pods=pods, duration=duration)), window=window).workload)

    assert [step(10**6, 400, 86400), step(10**6, 20, 86400), step(10**6, 400, 1800)] == [2, 0.1, 0.1]
    assert step(50_000, 400, 86400) == 0.1
