import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.errors import UserError
from tests.support.trace_files import a_task, a_trace, assert_same_jobs
from trace_replay import scenario, traces
from trace_replay.traces import synthetic
from trace_replay.traces.readers.alibaba import tasks


def load_by_definition(workload, nodes):
    ends, total = {}, 0.0
    for task, job in enumerate(workload.task_job):  # synthetic parents come first
        parents = workload.edge_parent[workload.edge_child == task]
        start = max([workload.job_arrival[job], *(ends[parent] for parent in parents)])
        pod_ends = start + workload.pod_duration[workload.task_pods[task] : workload.task_pods[task + 1]]
        ends[task] = pod_ends.max()
        total += (np.minimum(pod_ends, workload.window) - start).clip(0).sum() * workload.task_request[task]
    return total / (nodes.cpu.sum() * workload.window)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.2, 2), st.sampled_from([None, 2000]))
def test_the_cluster_gives_the_load_that_was_asked_for(seed, load, max_pods):
    built = scenario.build(seed=seed, load=load, max_pods=max_pods, pods_per_node=110)
    assert built.load == pytest.approx(load_by_definition(built.workload, built.nodes))
    assert built.load == pytest.approx(load, rel=0.011)
    assert len(built.nodes.cpu) >= 8
    assert built.workload.task_request.max() <= built.nodes.cpu.min() <= 96_000
    assert built.nodes.memory[0] / built.nodes.cpu[0] == pytest.approx(500_000 / 96_000, rel=0.01)
    assert set(built.nodes.pods) == {110}


def test_a_seed_fixes_the_scenario_and_another_changes_it():
    assert_same_jobs(scenario.build(seed=3, sample=0.5).workload, scenario.build(seed=3, sample=0.5).workload)
    assert scenario.build(seed=3).workload.job_size.sum() != scenario.build(seed=4).workload.job_size.sum()


def test_sampling_a_file_as_it_streams_equals_sampling_it_afterwards(tmp_path):
    rows = [
        a_task(name, f"j_{n}", start=100 + n, end=900 + n) for n in range(1000) for name in ("M1", "R2_1")
    ]
    folder = a_trace(tmp_path, "".join(rows) + a_task("R3_2", "j_5", start=5000, end=5001))
    streamed = scenario.build(folder, sample=0.2, seed=1).workload
    assert_same_jobs(streamed, scenario.build(traces.read(folder), sample=0.2, seed=1).workload)
    assert 160 < len(streamed.job_name) < 240
    assert set(streamed.job_name) < set(scenario.build(folder, sample=0.4, seed=1).workload.job_name)
    assert (
        20
        < len(set(streamed.job_name) & set(scenario.build(folder, sample=0.2, seed=2).workload.job_name))
        < 60
    )


@pytest.mark.parametrize("cpu", [2000, 10**12])
def test_a_pod_that_fits_no_node_is_reported_and_not_clipped(tmp_path, cpu):
    rows = [a_task(job=f"j_{n}", start=100 + n, end=130 + n) for n in range(100)]
    built = scenario.build(a_trace(tmp_path, "".join(rows) + a_task(job="wide", cpu=cpu)))
    assert "wide" not in built.workload.job_name
    cause = "with 6% of the requested core-seconds: a pod of theirs fits no node"
    assert (cause if cpu == 2000 else "a task is larger than any machine") in " ".join(built.workload.notes)
    assert built.load == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("start", [7, 900_000], ids=["early", "late"])
@pytest.mark.parametrize(
    "fault",
    [{"status": "Failed"}, {"cpu": ""}, {"name": "R2_2"}, {"cpu": 10**6}, {"job": "j_7", "end": 8}],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sample": 0.3},
        {"duration": 50},
        {"start": 1050},
        {"start": 0, "duration": 10**7},
        {"max_pods": 40},
    ],
    ids=str,
)
def test_a_row_that_is_left_out_changes_nothing_else(tmp_path, monkeypatch, start, fault, options):
    monkeypatch.setattr(tasks, "OUTER_ROWS", 1)
    rows = "".join(a_task(job=f"j_{n}", start=1000 + n, end=1030 + n) for n in range(100))
    extra = a_task(**{"job": "j_odd", "start": start, "end": start + 5} | fault)
    clean, other = (
        scenario.build(a_trace(tmp_path / name, text), **options)
        for name, text in {"clean": rows, "other": rows + extra}.items()
    )
    assert_same_jobs(other.workload, clean.workload)
    assert_same_jobs(other.nodes, clean.nodes)


@pytest.mark.parametrize("start", [7, 2000])
def test_a_job_too_large_for_the_nodes_that_are_drawn_does_not_hold_the_window_open(tmp_path, start):
    rows = "".join(a_task(job=f"j_{n}", start=1000 + n, end=1030 + n) for n in range(100))
    clean = scenario.build(a_trace(tmp_path, rows))
    other = scenario.build(a_trace(tmp_path, rows + a_task(job="wide", cpu=9000, start=start, end=start + 5)))
    assert_same_jobs(other.workload, clean.workload)
    assert_same_jobs(other.nodes, clean.nodes)


def test_too_little_work_lowers_the_load_and_keeps_the_jobs(tmp_path):
    built = scenario.build(a_trace(tmp_path), load=1.4)
    assert (len(built.workload.job_name), built.nodes.cpu.tolist()) == (3, [2000] * 8)
    assert any("The load of 1.4 is not reached" in note for note in built.workload.notes)


@pytest.mark.parametrize("pods", [200, 2000, 5000])
def test_a_live_workload_is_slow_short_and_mixed(pods):
    built = scenario.build(max_pods=pods, load=1.4)
    workload = built.workload
    assert built.load == pytest.approx(1.4, rel=0.011)
    assert 0.9 * pods <= len(workload.pod_duration) <= pods
    assert len(workload.pod_duration) / workload.window <= 10
    assert workload.job_arrival.max() <= workload.window
    assert workload.job_length.max() <= np.clip(pods / 12, 30, 300)
    assert workload.job_work.max() < 0.2 * workload.job_work.sum()
    assert workload.job_pods.min() == 1
    assert pods / 20 < workload.job_pods.max() <= pods / 10
    assert any("drawn at random" in note for note in workload.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": 10}, "--sample is a fraction"),
        ({"sample": float("nan")}, "--sample is a fraction"),
        ({"sample": 1e-9}, "holds no job"),
        ({"load": 0}, "--load must be above 0"),
        ({"load": 1e-6}, "more than 50,000 nodes"),
        ({"seed": -1}, "--seed"),
        ({"max_pods": 0}, "--max-pods"),
        ({"pods_per_node": 0}, "at least one pod"),
        ({"start": 5}, "need --trace"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(UserError, match=message):
        scenario.build(**options)


def test_the_synthetic_workload_is_heavy_tailed_and_says_that_it_is_synthetic():
    workload = synthetic.generate().workload
    assert 30_000 <= len(workload.pod_duration) <= 33_000
    assert workload.job_pods.max() > 100 * np.median(workload.job_pods)
    assert (workload.task_job[workload.edge_parent] == workload.task_job[workload.edge_child]).all()
    assert np.bincount(workload.edge_child).max() > 2
    assert "not real data" in workload.notes[0]


POD_LIST = """\
name,cpu_milli,memory_mib,num_gpu,qos,pod_phase,creation_time,deletion_time,scheduled_time
p-late,8000,1024,0,LS,Running,50,5080,80
p-early,4000,2048,1,BE,Failed,0,900,0
p-pending,4000,2048,1,BE,Pending,10,900,
"""


def test_an_openb_list_brings_unequal_nodes(tmp_path):
    (tmp_path / "openb_pod_list_default.csv").write_text(POD_LIST)
    with pytest.raises(UserError, match="needs openb_node_list_all_node"):
        scenario.build(tmp_path)
    (tmp_path / "openb_node_list_all_node.csv").write_text(
        "sn,cpu_milli,memory_mib\na,8000,4096\nb,16000,8192\n"
    )
    built = scenario.build(tmp_path, load=(4000 + 8000 / 51) / 96_000)
    assert (built.workload.job_name, built.workload.pod_duration.tolist()) == (
        ["p-early", "p-late"],
        [900, 5000],
    )
    assert sorted(built.nodes.cpu) == [8000] * 4 + [16_000] * 4
    assert any("Left out 1 pods: they were never scheduled" in note for note in built.workload.notes)


def test_openb_pods_of_one_name_are_merged_only_if_their_rows_are_the_same(tmp_path):
    again = "p-pending,1000,,0,BE,Running,20,90,20\n" * 2 + "p-pending,1000,64,0,BE,Running,30,90,30\n"
    (tmp_path / "pod_list.csv").write_text(POD_LIST + again + "name,1000,64,0,BE,Running,40,90,40\n\n,,\n")
    (tmp_path / "node_list.csv").write_text("sn,cpu_milli,memory_mib\na,8000,4096\n")
    workload = traces.read(tmp_path).workload
    assert workload.job_name == ["p-early", "p-pending", "p-pending", "name", "p-late"]
    assert "Left out 1 pods: they repeat another row." in workload.notes
