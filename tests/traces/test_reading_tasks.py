from contextlib import nullcontext

import pyarrow.compute as pc
import pytest

from allocator.errors import UserError
from tests.support.trace_files import MACHINES, a_task, a_trace, an_instance, assert_same_jobs
from trace_replay import traces
from trace_replay.traces import Selection, tables
from trace_replay.traces.readers.alibaba import dag


def read(tmp_path, *rows, selection=None, **others):
    return traces.read(a_trace(tmp_path, "".join(rows), **others), selection).workload


def said(workload):
    return "\n".join(workload.notes)


def test_tasks_alone_give_jobs_in_order_of_arrival_with_units_converted(tmp_path):
    trace = traces.read(a_trace(tmp_path, machine_meta=MACHINES))
    workload = trace.workload
    assert workload.job_name == ["j_a", "j_b", "j_c"]
    assert workload.job_arrival.tolist() == [0, 100, 200]
    assert workload.window == 201
    assert workload.task_request.tolist() == [500, 1000, 1000, 2000, 500, 50]
    assert (workload.task_memory / trace.machine_memory[0]).tolist() == pytest.approx(
        [0.0025, 0.003, 0.003, 0.0059, 0.002, 0.0003]
    )
    assert list(zip(workload.edge_parent, workload.edge_child, strict=True)) == [(1, 0), (2, 0), (3, 4)]
    assert workload.job_size.tolist() == [3.5, 6.5, 0.05]
    assert trace.machine_cpu.tolist() == [96_000, 96_000]


def test_without_instances_the_wait_for_parents_is_not_run_time(tmp_path):
    workload = traces.read(a_trace(tmp_path)).workload
    assert workload.pod_duration.tolist() == [25, 10, 10, 20, 12, 12, 12, 18, 1]
    assert workload.job_length.tolist() == [45, 30, 1]
    assert workload.pod_demand[:2].tolist() == [295, 590]
    assert "9 pods have no cpu_avg, and are assumed to use 59%" in said(workload)


@pytest.mark.parametrize(
    ("name", "number", "parents"),
    [
        ("M5_3_4", 5, [3, 4]),
        ("R2_1_Stg8", 2, [1]),
        ("L5_Stg12", 5, []),
        ("task_MTIz", None, []),
        ("MergeTask", None, []),
        ("J90_" + "_".join(map(str, range(60, 75))) + "_7", 90, list(range(60, 75))),
        ("J9_" + "_".join(map(str, range(60, 76))), 9, list(range(60, 76))),
        ("J9_1_" + "_".join(map(str, range(60, 75))) + "_", 9, [1, *range(60, 75)]),
    ],
)
def test_a_name_gives_the_parents(name, number, parents):
    assert dag.parse(name) == (number, parents)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"status": "Failed"}, "has the status Failed"),
        ({"status": "Waiting", "pods": "", "start": 0, "end": 0, "cpu": ""}, "has the status Waiting"),
        ({"status": "Running", "end": 0}, "has the status Running"),
        ({"cpu": ""}, "has no plan_cpu"),
        ({"cpu": 0}, "has no plan_cpu"),
        ({"memory": -1}, "has no valid plan_mem"),
        ({"memory": 101}, "has no valid plan_mem"),
        ({"pods": 0}, "has no instance_num"),
        ({"start": 0, "end": 90_000}, "has no start_time"),
        ({"end": 0}, "has no end_time"),
        ({"name": ""}, "has no task_name"),
        ({"name": "R2_2"}, "waits for itself"),
    ],
)
def test_a_faulty_task_takes_its_job_out_and_is_counted(tmp_path, fault, reason):
    workload = read(tmp_path, a_task(), a_task(job="j_2"), a_task(**{"name": "R2_1", "job": "j_2"} | fault))
    assert workload.job_name == ["j_1"]
    assert f"Left out 1 jobs (2 task rows): a task {reason}" in said(workload)


def test_a_trace_shifted_to_begin_at_zero_keeps_its_first_job(tmp_path):
    instance = an_instance("a", start=0, end=4)
    workload = read(tmp_path, a_task(start=0, end=5), a_task(job="j_2"), batch_instance=instance)
    assert (workload.job_arrival.tolist(), workload.pod_duration.tolist()) == ([0, 100], [4, 10])


def test_a_missing_parent_and_a_repeated_row_are_counted(tmp_path):
    workload = read(tmp_path, a_task("R2_1"), a_task("R2_1"))
    assert len(workload.pod_duration) == 1
    assert "1 tasks name a parent that the table lacks" in said(workload)
    assert "Left out 1 task rows that repeat a task" in said(workload)


def test_a_trace_with_nothing_to_replay_says_why(tmp_path):
    with pytest.raises(UserError, match=r"no job can be replayed.*status Failed"):
        read(tmp_path, a_task(status="Failed"))


def test_too_many_pods_are_refused_before_they_are_made(tmp_path):
    with pytest.raises(UserError, match=r"1,000,000,000 pods.*--start and --duration"):
        read(tmp_path, a_task(pods=10**9))


def test_a_window_holds_whole_jobs_by_their_first_task(tmp_path):
    workload = read(
        tmp_path,
        a_task("R2_1", "inside", start=900, end=910),
        a_task("M1", "earlier", start=199, end=205),
        a_task("R2_1", "earlier", start=250, end=260),
        a_task("M1", "inside", start=210, end=220),
        a_task("M1", "later", start=300, end=310),
        selection=Selection(start=200, duration=100),
    )
    assert (workload.job_name, workload.job_arrival.tolist(), workload.window) == (["inside"], [10], 100)
    assert len(workload.task_job) == 2
    assert "Left out 3 task rows: their jobs are outside the window" in said(workload)


@pytest.mark.parametrize(
    ("selection", "jobs", "window"),
    [
        (Selection(duration=150), ["j_a", "j_b"], 150),
        (Selection(start=1050), ["j_b", "j_c"], 151),
        (Selection(start=0, duration=10**6), ["j_a", "j_b", "j_c"], 201),
    ],
)
def test_a_window_is_cut_to_the_data(tmp_path, selection, jobs, window):
    workload = traces.read(a_trace(tmp_path), selection).workload
    assert (workload.job_name, workload.window) == (jobs, window)


def test_a_window_beside_the_data_says_where_the_data_is(tmp_path):
    with pytest.raises(UserError, match="from second 1000 to 1200"):
        traces.read(a_trace(tmp_path), Selection(0, 60))


def test_instances_give_run_times_and_demands(tmp_path):
    instances = [
        an_instance("retried", status="Failed", end=101, attempt=(1, 3)),
        an_instance("retried", end=107, attempt=(3, 3), use=150),
        an_instance("retried", end=190, attempt=(2, 3)),
        an_instance("instant", end=100, use=0),
        an_instance("unmeasured", end=104, use=""),
        an_instance("unfinished", end=0),
        an_instance("stray", task="M9"),
        an_instance("foreign", job="j_9"),
    ]
    workload = read(tmp_path, a_task(pods=3), batch_instance="".join(instances))
    assert sorted(zip(workload.pod_duration, workload.pod_demand, strict=True)) == [
        (1, 10),
        (4, 590),
        (7, 1500),
    ]
    assert said(workload).count("Left out 1 instance rows") == 5


def test_a_task_has_instance_num_pods_whatever_rows_it_has(tmp_path):
    tasks = a_task("M1", pods=3), a_task("M2", pods=1), a_task("M3", pods=2, end=130)
    instances = an_instance("a", end=105) + an_instance("b", "M2", end=106) + an_instance("c", "M2", end=106)
    workload = read(tmp_path, *tasks, batch_instance=instances)
    assert workload.pod_duration.tolist() == [5, 5, 5, 6, 30, 30]
    assert "2 pods have no instance row, and repeat" in said(workload)
    assert "Left out 1 instance rows: their task has more" in said(workload)


def test_the_order_of_instance_rows_tells_a_policy_nothing(tmp_path):
    rows = [an_instance(f"i{n}", end=101 + n) for n in range(20)]
    ascending = read(tmp_path, a_task(pods=20), batch_instance="".join(rows)).pod_duration.tolist()
    descending = read(tmp_path, a_task(pods=20), batch_instance="".join(rows[::-1])).pod_duration.tolist()
    assert ascending == descending != sorted(ascending) == list(range(1, 21))


def test_the_tasks_are_not_hashed_again_for_each_block_of_instances(tmp_path, monkeypatch):
    jobs = [f"j_{n}" for n in range(200)]
    instances = "".join(an_instance("ins", job=job, end=100 + n + 1) for n, job in enumerate(jobs))
    folder = a_trace(tmp_path, "".join(a_task(job=job) for job in jobs), batch_instance=instances)
    whole, hashed, index_in = traces.read(folder).workload, [], pc.index_in
    monkeypatch.setattr(tables, "BLOCK_BYTES", 500)
    monkeypatch.setattr(pc, "index_in", lambda cells, keys: hashed.append(len(keys)) or index_in(cells, keys))
    assert_same_jobs(traces.read(folder).workload, whole)
    assert 0 < sum(hashed) <= 2 * len(jobs)


def test_a_window_that_outlasts_the_arrivals_ends_with_them(tmp_path):
    rows = a_task(), a_task(job="j_2", start=149, end=900), a_task("R2_1", "j_2", start=900, end=910)
    assert read(tmp_path, *rows, selection=Selection(100, 500)).window == 50
    later = a_task(job="j_3", start=700, end=710)
    assert read(tmp_path, *rows, later, selection=Selection(100, 500)).window == 500


def test_unknown_statuses_get_one_note_that_is_safe_to_print(tmp_path):
    odd = [a_task(job=f"odd_{n}", status=f"\x1b[2J{n}") for n in range(50)]
    (note,) = (note for note in read(tmp_path, a_task(), *odd).notes if "status" in note)
    assert note == r"Left out 50 jobs (50 task rows): a task has an unknown status, such as '\x1b[2j0'."


@pytest.mark.parametrize(
    ("row", "fault"), [("Total,8000,8192", None), ("a,4000,4096", "node a is listed twice")]
)
def test_openb_takes_neither_a_total_nor_a_repeat_for_a_node(tmp_path, row, fault):
    pods = "name,cpu_milli,memory_mib,creation_time,deletion_time,scheduled_time\np,1000,64,0,9,1\n"
    (tmp_path / "pod_list.csv").write_text(pods)
    (tmp_path / "node_list.csv").write_text(f"sn,cpu_milli,memory_mib\na,4000,4096\nb,4000,4096\n{row}\n")
    with pytest.raises(UserError, match=fault) if fault else nullcontext():
        assert traces.read(tmp_path).machine_cpu.tolist() == [4000, 4000]


def test_an_instance_row_too_many_changes_no_other_task(tmp_path):
    tasks = a_task(), a_task(job="j_2", pods=20)
    rows = an_instance("a") + "".join(an_instance(f"b{n}", job="j_2", end=101 + n) for n in range(15))
    clean = read(tmp_path, *tasks, batch_instance=rows)
    assert_same_jobs(read(tmp_path, *tasks, batch_instance=rows + an_instance("a")), clean)
