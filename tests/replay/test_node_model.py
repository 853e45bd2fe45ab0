import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from scheduler.policy.facts import Kubelet
from tests.support.workloads import EXACT
from trace_replay.simulator.node_model import Admission, Latencies, NodeModel
from trace_replay.workload import Nodes


def a_node(cpu=4000, memory=1000, pods=110, latencies=EXACT):
    return NodeModel(Nodes(np.array([cpu]), np.array([memory]), np.array([pods])), latencies)


def bind(model, pod, now=0, share=1000, memory=0, duration=np.inf, demand=1000, **more):
    return model.bind(pod, 0, now, share=share, memory=memory, duration=duration, demand=demand, **more)[0]


def ends(model, until=1e9):
    reports = model.advance(until)
    return dict(zip(reports.pod[reports.ended].tolist(), reports.time[reports.ended].tolist(), strict=True))


def test_a_pod_alone_uses_idle_cores_and_a_share_above_demand_gains_nothing():
    for share in (0, 100, 4000):
        model = a_node()
        bind(model, 1, share=share, duration=10, demand=2000)
        assert ends(model) == pytest.approx({1: 11})


def test_a_limit_caps_a_pod():
    model = a_node()
    bind(model, 1, duration=10, demand=2000, limit=1000)
    assert ends(model) == pytest.approx({1: 21})


def test_a_resize_takes_effect_when_the_status_shows_it():
    model = a_node()
    bind(model, 1, share=2000, duration=10, demand=4000)
    bind(model, 2, share=2000, demand=4000)
    model.advance(10.5)
    model.resize(2, 0, 10.5, share=500)
    assert ends(model) == pytest.approx({1: 11 + 20_000 / 3200})


def reference_ends(cpu, starts, shares, demands, durations):
    """The same physics by root finding, one event at a time."""
    left, now, ended = demands * durations, 0.0, {}
    while len(ended) < len(left):
        caps = np.where((starts <= now) & (left > 1e-6), demands, 0)
        rates = caps
        if caps.sum() > cpu:
            level = brentq(lambda x, caps=caps: np.minimum(caps, x * shares).sum() - cpu, 0, 1e6, xtol=1e-14)
            rates = np.minimum(caps, level * shares)
        then = min([*(now + left[rates > 0] / rates[rates > 0]), *starts[starts > now]])
        left, now = left - rates * (then - now), then
        ended |= {pod: now for pod in np.flatnonzero(left <= 1e-6).tolist() if pod not in ended}
    return ended


@given(
    st.lists(
        st.tuples(st.integers(2, 330), st.integers(10, 3000), st.integers(1, 40)), min_size=1, max_size=12
    ),
    st.sampled_from([0.7, 13, 1000]),
)
def test_finish_times_match_a_reference_however_often_the_model_is_advanced(pods, step):
    shares, demands, durations = np.array(pods, float).T
    ids = np.arange(len(pods))
    model = a_node(latencies=Latencies())
    model.bind(ids, ids * 0, 0, share=shares, memory=0, duration=durations, demand=demands)
    ended, now = {}, 0
    while model.next_event() < np.inf:
        now += step
        ended |= ends(model, now)
    assert ended == pytest.approx(reference_ends(4000, Latencies().start_of(ids), shares, demands, durations))


@pytest.mark.parametrize(
    ("node", "refusal"),
    [({"cpu": 1999}, "OutOfcpu"), ({"memory": 19}, "OutOfmemory"), ({"pods": 1}, "OutOfpods")],
)
def test_a_kubelet_refuses_a_pod_that_does_not_fit(node, refusal):
    model = a_node(**node)
    assert [Admission(bind(model, pod, memory=10)).name for pod in (1, 2)] == ["Admitted", refusal]


def test_a_shrink_frees_nothing_until_the_status_shows_it():
    model = a_node()
    bind(model, 1, share=4000)
    model.advance(2)
    model.resize(1, 0, 2, share=1000)
    assert bind(model, 2, now=2) == Admission.OutOfcpu
    assert model.advance(2.5).actual.tolist() == [1000]
    assert bind(model, 3, now=2.5) == Admission.Admitted


def test_a_deferred_grow_takes_room_that_comes_free_and_an_infeasible_one_never_does():
    model = a_node()
    bind(model, 1, share=1000)
    bind(model, 2, share=1000)
    bind(model, 3, share=2000, duration=9)
    model.advance(2)
    model.resize([1, 2], [0, 0], 2, share=[3000, 5000])
    answers = model.advance(9)
    assert dict(zip(answers.pod, answers.kubelet, strict=True)) == {
        1: Kubelet.DEFERRED,
        2: Kubelet.INFEASIBLE,
    }
    assert ends(model, 10) == {3: 10}
    assert bind(model, 4, now=10) == Admission.OutOfcpu
    answers = model.advance(20)
    assert (answers.pod.tolist(), answers.actual.tolist()) == ([1], [3000])


def test_a_killed_pod_frees_its_room_even_before_it_starts():
    model = a_node()
    bind(model, 1, share=4000)
    model.kill(1, 0, 0.5)
    assert ends(model, 0.5) == {1: 0.5}
    assert model.next_event() == np.inf
    assert bind(model, 2, now=0.5, share=4000) == Admission.Admitted


def test_measured_use_is_a_windows_mean_and_leaves_out_young_pods():
    model = a_node()
    bind(model, 1, demand=4000)
    model.advance(7)
    bind(model, 2, now=7, demand=4000)
    model.advance(15)
    assert dict(zip(*model.measure(15), strict=True)) == pytest.approx({1: 3000})
    model.advance(30)
    assert dict(zip(*model.measure(30), strict=True)) == pytest.approx({1: 2000, 2: 2000})


def test_a_pods_latency_depends_on_its_id_alone_and_has_the_stated_mean():
    latencies = Latencies(start=2, start_spread=0.25)
    drawn = latencies.start_of(np.arange(10_000))
    assert drawn[77] == latencies.start_of(77)
    assert (drawn.min(), drawn.mean(), drawn.max()) == pytest.approx((1.5, 2, 2.5), abs=0.01)


def test_a_second_resize_straight_after_the_first_takes_longer():
    model = a_node()
    bind(model, 1)
    answered = []
    for now, share in ((2, 900), (2.5, 800), (20, 700)):
        model.advance(now)
        model.resize(1, 0, now, share=share)
        answered.append(model.next_event() - now)
    assert answered == pytest.approx([0.5, 1.8, 0.5])


def test_the_cpu_used_is_the_work_done_and_never_more_than_the_cores():
    model = a_node()
    bind(model, 1, duration=10, demand=3000)
    bind(model, 2, duration=1, demand=3000)
    model.advance(2)
    assert model.used(2) == pytest.approx(4000)
    model.advance(100)
    assert model.used(100) == pytest.approx(33_000)
