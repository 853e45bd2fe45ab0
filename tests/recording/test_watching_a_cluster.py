"""`cpushare record` on a real API server, as a user who may only list and watch pods and nodes."""

import csv
import json
import signal
import subprocess
import sys
import time

import pytest
import typer
from typer.testing import CliRunner

from allocator.errors import UserError
from cpushare.commands.record import command
from tests.scheduler.test_gangs import DEFINITION, DEFINITIONS, POD_GROUP
from tests.support.cluster import Pods, a_pod, virtual_nodes, wait_for
from trace_replay import scenario
from trace_replay.clusters.control_plane.local import ControlPlane


def rows_of(path):
    return {row.get("pod") or row["node"]: row for row in csv.DictReader(path.read_text().splitlines())}


def owned(pod, kind, name, uid):
    owner = {"apiVersion": "v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


def record(*options):
    line = [sys.executable, "-m", "cpushare", "record", *map(str, options)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def record_here(path, *options):
    app = typer.Typer()
    app.command()(command)
    CliRunner().invoke(app, ["--out", *map(str, (path, *options))], catch_exceptions=False)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane, virtual_nodes(plane, 2, 16_000, measured=True):
        yield plane


@pytest.fixture(scope="module")
def reader(plane):
    plane.kubectl("create", "serviceaccount", "reader")
    plane.kubectl("create", "clusterrole", "reader", "--verb=list,watch", "--resource=pods,nodes")
    plane.kubectl(
        "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:reader"
    )
    return plane.service_account_kubeconfig("default", "reader")


@pytest.fixture(scope="module")
def recorded(plane, reader, tmp_path_factory):
    """The API server restarts on the way, and Ctrl-C ends the recording."""
    path, pods = tmp_path_factory.mktemp("recording") / "pods.csv", Pods(plane, "team")
    control = {
        "metadata": {"name": "control"},
        "spec": {"taints": [{"key": "control", "effect": "NoSchedule"}]},
    }
    plane.request("POST", "/api/v1/nodes", control | {"status": {"allocatable": {"cpu": "2"}}})

    def create(name, cpu, owner=None, **options):
        pod = a_pod(name, cpu, **{"scheduler": "default-scheduler", "nodeName": "node-0"} | options)
        return pods.submit(owned(pod, *owner) if owner else pod)

    create("history", "1", duration=0.1)
    create("web", "500m", ("ReplicaSet", "web", "1"), restartPolicy="Always")
    create("agent", "100m", ("DaemonSet", "agent", "2"), restartPolicy="Always", nodeName="control")
    pods.wait_for_phase("history", "Succeeded")
    with record("--out", path, "--kubeconfig", reader) as recorder:
        try:
            assert "Recording 2 pods" in recorder.stderr.readline()
            create("task-1", "2", ("Job", "batch", "3"), duration=2, limit="4")
            create("task-2", "2", ("Job", "batch", "3"), duration=0.1)
            create("capped", "1", duration=0.1, limit="1")
            create(
                "named",
                "1",
                duration=0.1,
                annotations={"cpushare.io/job": '=HYPERLINK("x"),\n1', "cpushare.io/min-pods": "2"},
            )
            create("stuck", "100", nodeName="")
            driver = create("driver", "1")
            create("executor", "1", ("Pod", "driver", driver["metadata"]["uid"]))
            shrunk = create("shrunk", "250m")
            resized = {"main": {"request": "1", "wrote": "250m"}}
            original = {
                "version": 1,
                "uid": shrunk["metadata"]["uid"],
                "generation": 1,
                "containers": resized,
            }
            plane.kubectl(
                "annotate", "-n", "team", "pod", "shrunk", f"cpushare.io/original-cpu={json.dumps(original)}"
            )
            wait_for(lambda: "task-1" in rows_of(path), "a row while the recording goes on")
            plane.restart_api_server()
            create("later", "1", duration=0.1)
            pods.delete("executor")
            wait_for(lambda: {"later", "executor"} <= rows_of(path).keys(), "rows after the restart")
        finally:
            recorder.send_signal(signal.SIGINT)
        assert "Wrote 11 pods" in recorder.communicate()[0] and recorder.returncode == 0
    return path


def test_rows_say_what_the_scheduler_would_make_of_each_pod(recorded):
    rows = rows_of(recorded)
    seen = {
        name: (row["cpu_request"], row["fixed"], row["kind"], bool(row["finished"]))
        for name, row in rows.items()
    }
    assert seen == {
        "web": ("500m", "true", "service", False),
        "agent": ("100m", "true", "pending", False),
        "task-1": ("2", "false", "job", True),
        "task-2": ("2", "false", "job", True),
        "capped": ("1", "true", "job", True),
        "named": ("1", "false", "job", True),
        "stuck": ("100", "false", "pending", False),
        "driver": ("1", "true", "job", False),
        "executor": ("1", "false", "job", True),
        "shrunk": ("1", "false", "job", False),
        "later": ("1", "false", "job", True),
    }
    assert rows["task-1"]["job"] == rows["task-2"]["job"] == "batch/3"
    assert rows["driver"]["job"] == rows["executor"]["job"]
    assert (rows["task-1"]["cpu_limit"], rows["task-2"]["cpu_limit"], rows["named"]["min_pods"]) == (
        "4",
        "",
        "2",
    )
    assert rows["named"]["job"] == '\'=HYPERLINK("x"), 1'


def test_the_recording_replays_on_the_nodes_that_took_work(recorded):
    again = scenario.build(recorded)
    assert again.nodes.cpu.tolist() == [16_000, 16_000]
    batch = again.workload.job_name.index("batch/3")
    assert again.workload.job_length[batch] == pytest.approx(2, abs=1.1)


def test_hashes_hide_every_name_and_keep_the_jobs(recorded, reader, tmp_path):
    path = tmp_path / "hashed.csv"
    record_here(path, "--kubeconfig", reader, "--duration", 1, "--hash-names")
    text = path.read_text() + (tmp_path / "hashed.nodes.csv").read_text()
    assert not any(name in text for name in ("team", "web", "driver", "node-0"))
    rows = rows_of(path).values()
    assert [len({row[column] for row in rows}) for column in ("pod", "job", "namespace")] == [5, 5, 1]


def test_a_member_has_the_size_of_its_pod_group_even_once_that_is_deleted(recorded, plane, tmp_path):
    path, pods = tmp_path / "gang.csv", Pods(plane, "gang")
    plane.request("POST", DEFINITIONS, DEFINITION)
    plane.kubectl("wait", "--for=condition=Established", "crd", DEFINITION["metadata"]["name"])
    groups = f"/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{pods.namespace}/podgroups"
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "train"}}
    plane.request("POST", groups, group | {"spec": {"minMember": 3}})
    member = a_pod("member", "1", scheduler="default-scheduler", nodeName="node-0")
    pods.submit(member | {"metadata": member["metadata"] | {"labels": POD_GROUP}})
    with record("--out", path, "--kubeconfig", plane.kubeconfig, "--duration", 2) as recorder:
        assert "Recording" in recorder.stderr.readline()
        time.sleep(1)
        plane.request("DELETE", f"{groups}/train")
        recorder.communicate()
    assert [rows_of(path)["member"][column] for column in ("job", "min_pods")] == ["train", "3"]


def test_a_recording_is_not_replaced_and_missing_rights_are_named(recorded, plane, tmp_path):
    before, nobody = recorded.read_text(), plane.service_account_kubeconfig("default", "default")
    with pytest.raises(UserError, match="name another file"):
        record_here(recorded, "--kubeconfig", nobody)
    with pytest.raises(UserError, match="cannot list /api/v1/pods"):
        record_here(tmp_path / "x.csv", "--kubeconfig", nobody)
    assert recorded.read_text() == before and not list(tmp_path.iterdir())
