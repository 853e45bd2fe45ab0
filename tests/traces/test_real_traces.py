import shutil

import numpy as np
import pytest

from allocator.errors import UserError
from trace_replay import scenario, traces
from trace_replay.traces import synthetic


@pytest.fixture(scope="module")
def half_hour(test_data):
    return traces.read(test_data / "traces/half-hour")


def test_the_half_hour_is_read_in_full(half_hour):
    workload = half_hour.workload
    assert (len(workload.job_name), len(workload.task_job), len(workload.pod_duration)) == (
        7320,
        28_435,
        1_369_402,
    )
    assert workload.window == 1800
    assert half_hour.machine_cpu.tolist() == [96_000] * 4034
    assert not any("Left out" in note for note in workload.notes)


def test_the_synthetic_workload_is_within_a_factor_of_two_of_the_half_hour(half_hour):
    real, made = half_hour.workload, synthetic.generate(pods=1_000_000).workload
    for figure in "job_size", "job_length", "pod_duration", "pod_demand":
        ratio = np.divide(*(np.quantile(getattr(each, figure), [0.5, 0.9, 0.99]) for each in (made, real)))
        assert (np.abs(np.log2(ratio)) < 1).all(), figure
    assert np.median(synthetic.job_sizes(5000)) == pytest.approx(np.median(made.job_size), rel=0.25)


@pytest.mark.parametrize("options", [{"sample": 0.1}, {"max_pods": 2000}])
def test_the_half_hour_meets_its_load(half_hour, options):
    for seed in range(3):
        assert scenario.build(half_hour, seed=seed, load=1.4, **options).load == pytest.approx(1.4, rel=0.011)


@pytest.mark.parametrize(("name", "jobs"), [("week", 11_541), ("large-dags", 2120)])
def test_every_job_is_replayed_or_counted(test_data, name, jobs):
    workload = traces.read(test_data / "traces" / name).workload
    left_out = [int(note.split()[2].replace(",", "")) for note in workload.notes if "task rows)" in note]
    assert len(workload.job_name) + sum(left_out) == jobs
    assert np.isfinite(workload.job_length).all()


def test_the_openb_cluster_has_unequal_nodes(test_data):
    built = scenario.build(test_data / "traces/openb", load=0.1)
    assert len(set(built.nodes.cpu)) > 1
    assert built.load == pytest.approx(0.1, rel=0.011)


@pytest.mark.parametrize("name", ["batch_task_crlf_zeros.csv", "batch_task_header_floats.csv"])
def test_tables_that_people_saved_are_read(test_data, tmp_path, name):
    saved = test_data / "traces/as-saved"
    shutil.copy(saved / name, tmp_path / "batch_task.csv")
    for other in "machine_meta_three_columns.csv", "batch_instance_all_columns.csv":
        shutil.copy(saved / other, tmp_path)
    trace = traces.read(tmp_path)
    assert trace.workload.job_name == traces.read(saved / name).workload.job_name
    assert len(trace.workload.job_name) > 50
    assert len(trace.machine_cpu) > 1
    assert set(trace.machine_cpu) == {96_000}


def test_the_2017_trace_is_refused_by_name(test_data):
    with pytest.raises(UserError, match="cluster-trace-v2017"):
        traces.read(test_data / "traces/as-saved/batch_task_v2017.csv")
