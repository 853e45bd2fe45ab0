"""Two replicas. The test stands in for their kube-schedulers' election by writing its Lease."""

import asyncio
import signal
from datetime import UTC, datetime

import pytest

from scheduler.kube import ApiError, Client, leadership
from scheduler.kube.leadership import Election, lease_path
from scheduler.support import names
from tests.support.cluster import audited, wait_for
from tests.support.scheduler_proxy import POD_LIST, Proxy
from tests.support.scheduler_rig import CONFIG, fill, is_gated
from trace_replay.clusters.control_plane.processes import answers
from trace_replay.clusters.control_plane.replicas import Replica

WRITES = "^(PATCH|POST) .*/pods/"


def elect(plane, namespace, hostname, seconds=600):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": f"{hostname}_1234", "leaseDurationSeconds": seconds, "renewTime": now}
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": names.SCHEDULER_LEASE},
    }
    path = f"{lease_path(namespace, names.SCHEDULER_LEASE)}?fieldManager=test&force=true"
    plane.request("PATCH", path, lease | {"spec": spec}, "application/apply-patch+yaml")


def test_on_sigterm_a_write_under_way_is_finished_and_the_lease_is_given_up(rig, node, pods):
    fill(pods, "a", cpu="4")
    slow = rig.proxy.inject("PATCH .*/a$", delay=0.5)
    pods.create("b", "2")
    wait_for(lambda: slow.hits, "the record of a's original")
    assert rig.replica.serve.stop(signal.SIGTERM) == 0
    assert [call.status for call in rig.proxy.seen("/a/resize")] == [200]
    lease = rig.plane.request("GET", lease_path(names.DEFAULT_NAMESPACE, names.WRITER_LEASE))
    assert not lease["spec"].get("holderIdentity")


def test_only_the_replica_whose_scheduler_leads_writes_and_only_after_a_fresh_list(cluster, pods):
    plane, home = cluster.plane, names.DEFAULT_NAMESPACE
    cluster.nodes()
    cluster.replica.serve.stop(signal.SIGTERM)
    elect(plane, home, "nobody")
    with Proxy(plane) as to_a, Proxy(plane) as to_b, audited(plane):
        a, b = (
            Replica(
                plane.processes,
                cluster.access,
                config=CONFIG,
                hostname=name,
                flags=[f"--kubeconfig={proxy.kubeconfig(cluster.access)}"],
            )
            for name, proxy in (("a", to_a), ("b", to_b))
        )
        try:
            for replica in (a, b):
                replica.scheduler.stop()
                replica.wait_until_ready()
            assert not (a.leading or b.leading)
            gated = {"schedulingGates": [{"name": names.GATE}]}
            pods.create("first", "1", **gated)

            slow_list = to_a.inject(POD_LIST, held=True, times=1)
            elect(plane, home, "a")
            wait_for(lambda: slow_list.hits, "a's LIST")
            elect(plane, home, "b")
            pods.wait_until("first", lambda pod: not is_gated(pod))
            assert b.leading and not a.leading and not to_a.seen(WRITES)
            assert answers(f"{a.metrics_url}/readyz")
            assert cluster.metric("cpushare_node_price", None, url=a.metrics_url) == []

            pods.delete("first")
            elect(plane, home, "a")
            slow_list.lift()
            a.wait_until_leading()
            written_by_b = len(to_b.seen(WRITES))
            pods.create("second", "1", **gated)
            pods.wait_until("second", lambda pod: not is_gated(pod))
            assert len(to_a.seen(POD_LIST)) == 2 and not to_a.seen("/first")
            assert not b.leading and len(to_b.seen(WRITES)) == written_by_b
        finally:
            for replica in (a, b):
                replica.stop(signal.SIGTERM)


async def test_a_leader_cut_off_from_the_api_server_stops_before_another_can_start(
    cluster, pods, monkeypatch
):
    for name, seconds in {"DURATION": 2, "MARGIN": 0.5, "PERIOD": 0.05}.items():
        monkeypatch.setattr(leadership, name, seconds)
    with Proxy(cluster.plane) as proxy:
        async with (
            Client(proxy.kubeconfig(cluster.plane.kubeconfig)) as cut,
            Client(cluster.plane.kubeconfig) as whole,
        ):
            first = Election(cut, pods.namespace, "a", 1, True, {})
            second = Election(whole, pods.namespace, "b", 1, True, {})
            await first.win(lambda: None)
            proxy.inject("", held=True)
            keeping = asyncio.create_task(first.keep())
            await second.win(lambda: None)
            with pytest.raises(ApiError, match="no longer the leader"):
                first.guard()
            await keeping


async def test_a_scheduler_that_has_stopped_renewing_makes_nobody_the_writer(cluster, pods):
    class StillWaiting(Exception):
        pass

    def give_up():
        raise StillWaiting

    async with Client(cluster.plane.kubeconfig) as client:
        election = Election(client, pods.namespace, "a", 1, False, {})
        elect(cluster.plane, pods.namespace, "a", seconds=1)
        await asyncio.sleep(1)
        with pytest.raises(StillWaiting):
            await election.win(give_up)
        elect(cluster.plane, pods.namespace, "a")
        await election.win(give_up)
