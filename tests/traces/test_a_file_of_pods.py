"""A user's own CSV: what each column does in the simulator, and the file as people save it."""

import numpy as np
import pytest

from allocator.errors import UserError
from cpushare.commands import trace
from tests.support.workloads import EXACT
from trace_replay import scenario
from trace_replay.contenders import Contender
from trace_replay.results.measure import measure
from trace_replay.simulator import simulate

CLEAN = """submitted,started,finished,cpu_request,job,memory_request
2025-03-14T10:00:00Z,2025-03-14T10:00:05Z,2025-03-14T10:01:05Z,1.5,a,2Gi
2025-03-14T10:00:30Z,,2025-03-14T10:00:40Z,250m,a,512Mi
2025-03-14T10:01:00Z,,2025-03-14T10:03:00Z,2,b,
"""


@pytest.fixture
def build(tmp_path):
    def build(text, nodes_file=None, **options):
        (tmp_path / "pods.csv").write_text(text.replace(" | ", "\n"))
        if nodes_file:
            (tmp_path / "pods.nodes.csv").write_text(nodes_file.replace(" | ", "\n"))
        return scenario.build(tmp_path / "pods.csv", **options)

    return build


@pytest.fixture
def completions(build):
    """On one node of 4 cores, where a pod takes 1 s to start."""

    def completions(text, policy="cpushare", **terms):
        built = build(text, nodes=1, node_cores=4)
        run = simulate(built, Contender(policy).strategy(), latencies=EXACT, solver="price", **terms)
        completions.run = run
        return pytest.approx(measure(built, run).completion.tolist(), abs=1.5)

    return completions


def essence(built):
    w = built.workload
    figures = w.job_arrival, w.terms["delay"], w.task_request, w.task_memory, w.pod_duration, w.pod_demand
    return [w.job_name, *(figure.tolist() for figure in figures)]


EXPECTED = [
    ["a", "b"],
    [0, 60],
    [0, 30, 0],
    [1500, 250, 2000],
    [2048, 512, 0],
    [60, 10, 120],
    [1500, 250, 2000],
]
SAVED = {
    "clean": CLEAN,
    "no zone": CLEAN.replace("T", " ").replace("Z", ""),
    "another zone": CLEAN.replace("T10:01:00Z", "T12:01:00+02:00"),
    "German spreadsheet": CLEAN.replace(",", ";")
    .replace("1.5", "1,5")
    .replace("2025-03-14T", "14.03.2025 ")
    .replace("Z", ""),
    "American spreadsheet": "\ufeff"
    + CLEAN.replace("2025-03-14T", "3/14/2025 ").replace("Z", "").replace("\n", "\r\n"),
    "title and empty rows": f"Our pods\n\n{CLEAN},,,,,\n\n".replace("cpu_request", "CPU Request"),
    "units": CLEAN.replace("2Gi", "2 GiB").replace("512Mi", "512mi"),
    "joined files": "".join(np.array(CLEAN.splitlines(True))[[0, 3, 0, 2, 1]]),
    "version mark": f"# cpushare trace version 1\n{CLEAN}",
    "afternoon": CLEAN.replace("2025-03-14T10", "3/14/2025 1").replace("Z", " PM"),
    "Go": CLEAN.replace("T", " ").replace("Z", ".5 +0000 UTC"),
    "kubectl": "JOB  SUBMITTED  STARTED  FINISHED  CPU_REQUEST  MEMORY_REQUEST"
    " | a  7   12  72  1.5  2Gi | a  37  <none>  47  250m  512Mi | b  67  <none>  187  2  <none>",
    "seconds": "job,submitted,started,finished,cpu_request,memory_request"
    " | a,7,12,72,1.5,2Gi | a,37,,47,.25,512Mi | b,67,,187,2,",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(build, way):
    assert essence(build(SAVED[way])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2025-03-14T", "03/04/2025 ").replace("Z", ""), "line 2: .* day or the month first"),
        (CLEAN.replace("2025-03-14T10:03:00Z", "180"), "line 4: finished is '180'"),
        (CLEAN.replace("10:03:00", "09:03:00"), "line 4: finished is before submitted"),
        (CLEAN.replace("250m", "250M"), "line 3: cpu_request .* millicores are written as 250m"),
        (CLEAN.replace("1.5", '"1,500"'), "line 2: cpu_request .* no thousands separator"),
        (CLEAN.replace("250m", "-1").replace("\n", "\n\n"), "line 5: cpu_request is '-1'"),
        (CLEAN.replace("cpu_request", "cores"), "the header lacks cpu_request"),
        ("created,ended,cpu_request | 0,1,1", "needs a header with the columns submitted, finished and"),
        (f"# cpushare trace version 2\n{CLEAN}", "format version 2"),
        ("submitted,finished,cpu_request | 1700000000000,1700000001000,1", "seconds below 10"),
        ("submitted,finished,cpu_request,priority | 0,1,1,1.000", "no thousands separator"),
        ("submitted,finished,cpu_request | 0,,1", "no job finishes"),
        ("submitted,finished,cpu_request,fixed | 0,1,1,maybe", "write true or false"),
    ],
)
def test_a_fault_is_named_with_its_line(build, text, cause):
    with pytest.raises(UserError, match=cause):
        build(text)


def test_describe_shows_the_nodes_that_a_replay_would_get(build, tmp_path, capsys):
    notes = build(CLEAN, nodes=3, node_cores=8, node_memory=16, pods_per_node=7).workload.notes
    options = ["--nodes", "3", "--node-cores", "8", "--node-memory", "16", "--pods-per-node", "7"]
    trace.command(["describe", str(tmp_path / "pods.csv"), *options], standalone_mode=False)
    assert notes != build(CLEAN).workload.notes
    assert capsys.readouterr().out.endswith("\n".join(notes) + "\n")


def test_each_assumption_is_stated(build):
    notes = " ".join(build(CLEAN).workload.notes)
    for assumed in (
        "2 of 3 pods have no `started`",
        "3 of 3 pods have no `cpu_used`",
        "no pods.nodes.csv",
        "never binds",
    ):
        assert assumed in notes


@pytest.mark.parametrize(
    ("text", "nodes", "note"),
    [
        ("submitted,finished,cpu_request,cpu usage | 0,9,1,1", None, "not read: 'cpu usage'"),
        (CLEAN, "cpu,ram,count | 8,1Gi,3", "pods.nodes.csv: 3 nodes. Columns that are not read: 'ram'"),
        ("submitted,finished,cpu_request,cpu_used | 0,9,500m,250", None, "a bare number counts cores"),
        ("submitted,finished,cpu_request | 45730.41,45730.42,1", None, "a bare number counts seconds"),
        ("submitted,finished,cpu_request,job | 0,9,1,N/A | 0,9,1,N/A", None, "2 of 2 pods have no `job`"),
    ],
)
def test_a_likely_slip_is_pointed_out(build, text, nodes, note):
    assert note in " ".join(build(text, nodes).workload.notes)


def test_the_nodes_file_is_the_cluster_unless_the_options_say_otherwise(build):
    def nodes(**options):
        found = build(
            CLEAN, "node,cpu,memory,pods,count | small,3900m,8Gi,30,4 | large,16,64Gi,,2", **options
        ).nodes
        return list(zip(found.cpu.tolist(), found.memory.tolist(), found.pods.tolist(), strict=True))

    small, large = (3900, 8192, 30), (16_000, 65_536, 110)
    assert sorted(nodes()) == [small] * 4 + [large] * 2
    assert sorted(nodes(nodes=3)) == [small, small, large]
    assert nodes(nodes=1, node_cores=8, node_memory=2, pods_per_node=5) == [(8000, 2048, 5)]
    assert nodes(nodes=1, node_cores=8)[0][1] > 1e9
    with pytest.raises(UserError, match="only one of them"):
        nodes(nodes=2, load=1)


def test_daemonsets_take_their_room_from_every_node_however_many(build):
    pods = "submitted,finished,cpu_request,job,kind | 0,9,1,a,"
    pods += "".join(f" | {times},500m,logs,daemon" for times in ("0,", "0,5", "5,"))
    built = build(pods, "cpu,count | 4,2", nodes=7)
    assert (built.nodes.cpu.tolist(), built.nodes.pods[0], built.workload.job_name) == (
        [3500] * 7,
        109,
        ["a"],
    )


def test_a_name_that_returns_each_night_is_a_job_each_night(build):
    built = build("submitted,finished,cpu_request,job | 0,50,1,n | 60,90,1,n | 86400,86450,1,n")
    assert built.workload.job_length.tolist() == [90, 50]


def test_idle_pods_share_a_node_unless_they_are_fixed(completions):
    rows = "submitted,finished,cpu_request,cpu_used,fixed | 0,100,4,1,{0} | 5,105,4,1,{0}"
    assert completions(rows.format("no")) == [101, 101]
    for policy in "cpushare", "overcommit:0.25":
        assert completions(rows.format("TRUE"), policy) == [101, 197]
        assert completions.run.resizes == 0


def test_without_measured_use_sharing_gains_nothing(completions):
    completions("submitted,finished,cpu_request | 0,100,4 | 0,100,4")
    assert completions.run.ended.max() == pytest.approx(201, abs=1.5)


def test_a_limit_caps_the_use_and_the_share(completions):
    assert completions("submitted,finished,cpu_request,cpu_used,cpu_limit | 0,50,1,3,1.5", beta=4) == [101]
    assert completions.run.shares.share.max() == 1500


@pytest.mark.parametrize("policy", ["cpushare", "stock", "fifo"])
def test_a_higher_priority_goes_first(completions, policy):
    rows = "submitted,finished,cpu_request,fixed,priority | 0,9,4,1, | 1,10,4,1,0 | 2,11,4,1,0 | 3,12,4,1,7"
    completions(rows, policy)
    assert np.argsort(completions.run.bound)[1] == 3


def test_a_namespace_with_a_backlog_does_not_hold_up_another(completions):
    rows = (
        "submitted,finished,cpu_request,fixed,namespace | "
        + "0,9,2,1,big | 0,14,2,1,big | " * 4
        + "1,10,2,1,{}"
    )
    waits = []
    for namespace in "small", "big":
        completions(rows.format(namespace))
        waits.append(completions.run.bound[-1])
    assert waits[0] == pytest.approx(10, abs=0.2) and waits[1] > 30


def test_a_service_keeps_its_room_and_has_no_completion_time(completions):
    rows = "submitted,finished,cpu_request,fixed | -9000000,,3,true | " + "0,99,1, | " * 3
    completions(rows, "stock")
    assert completions(rows, "fifo") == [100, 200, 300]


def test_a_job_that_the_recording_cut_short_gives_its_room_back(completions):
    rows = "submitted,finished,cpu_request,kind | 0,,4,job | 0,,4,pending | 1,50,4,job"
    assert completions(rows, "stock") == [100]


def test_a_recorded_stage_follows_the_one_before_and_not_the_clock(completions):
    rows = "submitted,started,finished,cpu_request,job,kind | 0,500,510,1,a,{0} | 513,514,534,1,a,{0}"
    assert completions(rows.format("job")) == [1 + 10 + 3 + 1 + 20]
    assert completions(rows.format("")) == [513 + 1 + 20]


def test_unmeasured_pods_of_an_overcommitted_recording_do_no_more_work_than_the_nodes_could(build):
    rows = "submitted,started,finished,cpu_request,cpu_used,kind"
    rows += " | 0,0,10,4,1,{0} | 1,5,15,4,,{0} | 2,20,30,4,,{0}"
    assert build(rows.format("job"), "cpu | 4").workload.pod_duration.tolist() == [10, 8.75, 10]
    assert build(rows.format(""), "cpu | 4").workload.pod_duration.tolist() == [10, 10, 10]
