"""`cpushare record --prometheus` on a real Prometheus, filled with three hours of series."""

import csv
import json
import shutil
import subprocess
import time
from datetime import UTC, datetime

import pytest
import typer
from typer.testing import CliRunner

from allocator.errors import UserError
from cpushare.commands.record import command
from tests.support import state_metrics
from tests.support.cluster import a_pod
from tests.support.prometheus import start_prometheus
from trace_replay import scenario
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.recording.prometheus import seconds_in

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="no Prometheus: run .ci/install-kubelet")
START = int(time.time()) // 60 * 60 - 3 * 3600
CLUSTER = 'pro"d\\}'
ORIGINAL = {
    "version": 1,
    "uid": "",
    "generation": 1,
    "containers": {"main": {"request": "2", "wrote": "500m"}},
}


def stamp(minute):
    return datetime.fromtimestamp(START + 60 * minute, UTC).isoformat().replace("+00:00", "Z")


def life(
    name,
    created,
    *,
    started=None,
    pulling=0,
    ended=None,
    gone=1000,
    cores=None,
    owner=None,
    labels=None,
    phase="Succeeded",
    cpu="1",
    **options,
):
    """The pod's series at each minute."""
    pod = a_pod(name, cpu, scheduler="default-scheduler", nodeName="a", **options)
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    pod["metadata"] |= {"namespace": "team", "uid": f"{created}-{name}", "creationTimestamp": stamp(created)}
    pod["metadata"] |= {"ownerReferences": owners, "labels": labels or {}}

    def at(minute):
        status, use = {"phase": "Pending"}, []
        if ended is not None and minute >= ended:
            times = {"startedAt": stamp(started + pulling), "finishedAt": stamp(ended)}
            states = [{"name": "main", "state": {"terminated": times}}] * (phase == "Succeeded")
            status = {"phase": phase, "startTime": stamp(started), "containerStatuses": states}
        elif started is not None and minute >= started:
            status = {"phase": "Running", "startTime": stamp(started)}
            use = state_metrics.use_series(pod, cores * 60 * (minute - started)) if cores else []
        return state_metrics.pod_series(pod | {"status": status}) + use if created <= minute < gone else []

    return at


def node(name, added, gone, taints=()):
    found = {"metadata": {"name": name}, "spec": {"taints": taints}}
    found["status"] = {"allocatable": {"cpu": "7910m", "memory": "30Gi", "pods": "58"}}
    return lambda minute: state_metrics.node_series(found) if added <= minute < gone else []


def sidecar(cpu):
    return {
        "name": "proxy",
        "restartPolicy": "Always",
        "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}},
    }


SOURCES = [
    life("web", -9000, started=-9000, cores=0.2, owner=("ReplicaSet", "web-1"), restartPolicy="Always"),
    life("agent", -9000, started=-9000, owner=("DaemonSet", "agent"), restartPolicy="Always", cpu="100m"),
    life("history", -90, started=-90, ended=-80),
    life(
        "long", 30, started=32, ended=150, cores=0.5, owner=("Job", "batch"), initContainers=[sidecar("100m")]
    ),
    life("brief", 31, started=31, pulling=2, ended=35, gone=40, owner=("Job", "batch"), limit="1"),
    life("twice", 20, started=20, ended=30, gone=32, cores=0.25),
    life("twice", 40, started=40, ended=50, gone=52, cores=0.75),
    life("deleted", 70, started=70, gone=80),
    life("evicted", 70, started=70, ended=90, phase="Failed"),
    life("step", 100, started=100, ended=101, labels={"tekton.dev/pipelineRun": "run-7"}),
    life(
        "shrunk",
        100,
        started=100,
        ended=110,
        cpu="500m",
        annotations={"cpushare.io/original-cpu": json.dumps(ORIGINAL), "cpushare.io/job": "mine"},
    ),
    life("stuck", 170),
    node("a", 0, 1000),
    node("b", 20, 50),
    node("c", 100, 130),
    node("control", 0, 1000, [{"key": "control", "effect": "NoSchedule"}]),
]


@pytest.fixture(scope="module")
def url():
    own, other = f"{{cluster={json.dumps(CLUSTER)},", '{cluster="other",'
    with Processes() as processes:
        lines = [
            f"{line.replace('{', cluster, 1)} {START + 60 * minute}\n"
            for minute in range(205)  # beyond now, as START is from when the tests were collected
            for cluster, sources in ((own, SOURCES), (other, [life("foreign", 0, started=0)]))
            for source in sources
            for line in source(minute)
        ]
        (samples := processes.directory / "samples").write_text("".join(lines) + "# EOF\n")
        fill = [
            "promtool",
            "tsdb",
            "create-blocks-from",
            "openmetrics",
            samples,
            processes.directory / "series",
        ]
        subprocess.run(fill, check=True, capture_output=True)
        yield start_prometheus(processes, "prometheus", f"127.0.0.1:{processes.free_port()}").url


def record(path, *options):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, ["--out", str(path), *options], catch_exceptions=False)


def test_pods_come_back_with_their_times_use_jobs_and_originals(url, tmp_path):
    path = tmp_path / "past.csv"
    record(path, "--prometheus", url, "--since", "5h", "--label", f"cluster={CLUSTER}")
    rows = sorted(
        csv.DictReader(path.read_text().splitlines()), key=lambda row: (row["pod"], row["submitted"])
    )

    def minute(text):
        return text and round((state_metrics.unix(text) - START) / 60)

    columns = ("cpu_request", "cpu_used", "fixed", "kind")
    assert [
        (row["pod"], minute(row["started"]), minute(row["finished"]), *map(row.get, columns)) for row in rows
    ] == [
        ("agent", -9000, "", "100m", "", "true", "daemon"),
        ("brief", 31, 35, "1", "", "true", "job"),
        ("deleted", 70, 79, "1", "", "false", "job"),
        ("evicted", 70, 90, "1", "", "false", "job"),
        ("history", -90, -80, "1", "", "false", "job"),
        ("long", 32, 150, "1100m", "500m", "false", "job"),
        ("shrunk", 100, 110, "2", "", "false", "job"),
        ("step", 100, 101, "1", "", "false", "job"),
        ("stuck", "", "", "1", "", "false", "pending"),
        ("twice", 20, 30, "1", "250m", "false", "job"),
        ("twice", 40, 50, "1", "750m", "false", "job"),
        ("web", -9000, "", "1", "200m", "true", "service"),
    ]
    began = {row["pod"]: row["started"] for row in rows}
    # A replay adds a start-up of its own, which stands for the first second of an image pull.
    assert (began["step"], began["brief"]) == (stamp(100), stamp(31 + 1 / 60))
    jobs = {row["pod"]: row["job"] for row in rows}
    assert [jobs[pod] for pod in ("long", "brief", "step", "shrunk")] == [
        "batch",
        "batch",
        "tekton/run-7",
        "mine",
    ]
    nodes = scenario.build(path).nodes
    assert (nodes.cpu.tolist(), nodes.memory[0], nodes.pods[0]) == ([7860, 7860], 30 * 1024, 58)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--label", 'cluster=x"} or up{a="'], "has no kube_pod_created"),
        (["--label", "a}=b"], "write NAME=VALUE"),
        (["--since", "7 days"], "such as 90m or 7d"),
    ],
)
def test_mistakes_are_named_and_a_label_stays_text(url, tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        record(tmp_path / "past.csv", "--prometheus", url, "--since", "2h", *options)


def test_a_wrong_address_is_named_without_its_password(url, tmp_path):
    with pytest.raises(UserError, match="answered 404") as error:
        record(tmp_path / "past.csv", "--prometheus", url.replace("//", "//me:secret@") + "/elsewhere")
    assert "secret" not in str(error.value) and not list(tmp_path.iterdir())


def test_durations_are_as_prometheus_writes_them():
    assert [seconds_in(text) for text in ("7d", "1h30m", "90", "1.5h")] == [604_800, 5400, 90, 5400]
