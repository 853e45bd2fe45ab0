"""Steps of `replay --cluster kind` that cannot succeed. Scripts stand in for the engine and for kind."""

import pytest

from allocator.errors import UserError
from tests.support.cluster import virtual_nodes, wait_for
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.replay import chart, kind
from trace_replay.clusters.replay.engine import PROVIDER
from trace_replay.clusters.replay.live import open_cluster

NO_DAEMON = "echo Cannot connect to the Docker daemon >&2; exit 1"


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """Makes scripts the only programs. Returns a function that gives their calls."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(PROVIDER, raising=False)
    monkeypatch.setattr(kind, "program", tmp_path.joinpath)

    def make(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(
                f'#!/bin/sh\necho {name} "$@" ${PROVIDER} >>{tmp_path}/calls\n{script}\n'
            )
            (tmp_path / name).chmod(0o755)
        return lambda: [line.split() for line in (tmp_path / "calls").read_text().splitlines()]

    return make


def test_without_an_engine_the_reason_for_each_is_given(programs):
    programs(docker=NO_DAEMON)
    with (
        pytest.raises(UserError, match=r"docker: Cannot connect.*\n  podman: not installed"),
        open_cluster("kind"),
    ):
        pass


def test_the_engine_that_answers_is_used_and_a_failure_leaves_nothing(programs):
    calls = programs(docker=NO_DAEMON, podman="echo 5", kind="[ $1 != load ] || { echo disk full; exit 1; }")
    with (
        pytest.raises(UserError, match="kind ended with status 1:\ndisk full"),
        open_cluster("kind", node_image="mirror/node", cpushare_image="mirror/cpushare"),
    ):
        pass
    *_, tag, create, _, _, delete, untag = calls()
    assert tag[:3] == ["podman", "tag", "mirror/cpushare"] and (untag[1], untag[-1]) == ("rmi", tag[3])
    assert create[1] == "create" and "--image=mirror/node" in create and create[-1] == "podman"
    assert delete[1] == "delete" and delete[-2:] == create[-2:]


def test_a_node_image_that_cannot_be_pulled_ends_it_before_the_build(programs):
    calls = programs(docker="[ $1 = info ] || { echo no such host; exit 1; }; echo 27")
    with (
        pytest.raises(UserError, match=r"(?s)Pulling docker.io/kindest/node.*no such host"),
        open_cluster("kind"),
    ):
        pass
    assert calls()[-1][1] == "pull"


def test_a_replica_that_cannot_be_scheduled_or_pulled_ends_the_install_with_the_cause(monkeypatch):
    monkeypatch.setattr(chart, "UNSCHEDULABLE_SECONDS", 0.0)
    pods = f"/api/v1/namespaces/{chart.NAMESPACE}/pods"
    with ControlPlane() as plane, virtual_nodes(plane, 1, millicores=100):
        with pytest.raises(UserError, match=r"cannot be scheduled: .*Insufficient cpu"):
            chart.ChartSite(plane.kubeconfig, {})
        (pod,) = wait_for(lambda: plane.request("GET", pods)["items"])
        waiting = {"reason": "ImagePullBackOff", "message": "no such host"}
        status = {"containerStatuses": [{"name": "kube-scheduler", "state": {"waiting": waiting}}]}
        plane.request("PATCH", f"{pods}/{pod['metadata']['name']}/status", {"status": status})
        with pytest.raises(UserError, match="cannot start: ImagePullBackOff: no such host"):
            chart.ChartSite(plane.kubeconfig, {})
