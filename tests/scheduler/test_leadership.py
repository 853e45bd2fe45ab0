"""Two replicas. The test stands in for their kube-schedulers' election by writing its Lease."""

import asyncio
import signal
import time
from datetime import UTC, datetime
from functools import partial

import pytest
import urllib3

from scheduler.control import controller
from scheduler.kube import ApiError, Client, leadership
from scheduler.kube.leadership import Election, lease_path
from scheduler.support import names
from scheduler.support.tasks import race
from tests.support.cluster import audited, wait_for
from tests.support.scheduler_proxy import POD_LIST, POD_WATCH, Proxy
from tests.support.scheduler_rig import CONFIG, fill, is_gated, requests_of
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


def test_on_sigterm_the_lease_is_given_up_only_after_a_slow_write_has_landed(rig, node, pods):
    fill(pods, "a", cpu="4")
    slow = rig.proxy.inject("/a/resize$", delay=controller.DRAIN_SECONDS + 1)
    pods.create("b", "2")
    wait_for(lambda: slow.hits, "a's resize")
    assert rig.replica.serve.stop(signal.SIGTERM) == 0
    (resize,) = rig.proxy.seen("/a/resize")
    assert resize.status == 200 and rig.proxy.seen("PUT .*/leases/")[-1].time > resize.time + slow.delay
    lease = rig.plane.request("GET", lease_path(names.DEFAULT_NAMESPACE, names.WRITER_LEASE))
    assert not lease["spec"].get("holderIdentity")


def test_only_the_replica_whose_scheduler_leads_writes_and_only_once_it_has_caught_up(cluster, pods):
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
                wait_for(lambda log=replica.serve.log: "read the cluster" in log.read_text())
            assert not (a.leading or b.leading)
            gated = {"schedulingGates": [{"name": names.GATE}]}
            pods.create("first", "4", **gated)
            pods.create("bad", "9", annotations={names.ALPHA: "x"}, **gated)

            slow_list = to_a.inject(POD_LIST, held=True, times=1)
            elect(plane, home, "a")
            wait_for(lambda: slow_list.hits, "a's LIST")
            elect(plane, home, "b")
            pods.wait_until("first", lambda pod: not is_gated(pod))
            assert names.ALPHA in cluster.event(pods, "bad", "BadAnnotation")  # seen while standing by
            assert b.leading and not a.leading and not to_a.seen(WRITES)
            assert answers(f"{a.metrics_url}/readyz")
            assert cluster.metric("cpushare_node_price", None, url=a.metrics_url) == []

            # What b does in its last moment, a's watch does not show.
            slow_list.lift()
            wait_for(lambda: a.serve.log.read_text().count("read the cluster") == 2, "a's new copy")
            wait_for(lambda: to_a.seen(POD_WATCH)[-1].time > to_a.seen(POD_LIST)[-1].time, "its watch")
            wait_for(lambda: to_a.seen(POD_WATCH)[-1].status)
            to_a.mute_pod_watches()
            call = {"PodUID": pods.get("first")["metadata"]["uid"], "Node": "node-0"}
            assert urllib3.request("POST", f"{b.extender_url}/bind", json=call).json() == {"Error": ""}
            pods.wait_for_phase("first")
            pods.create("crowding", "2", **gated)
            pods.wait_until("crowding", lambda pod: not is_gated(pod))
            lent = 4 - requests_of(pods.get("first"))["main"] / 1000
            elect(plane, home, "a")
            a.wait_until_leading()
            shown = cluster.metric("cpushare_namespace_lent_cpu_cores", url=a.metrics_url)
            assert lent > 0 and shown == pytest.approx(lent)
            written_by_b = len(to_b.seen(WRITES))
            pods.create("second", "100m", **gated)
            pods.wait_until("second", lambda pod: not is_gated(pod))
            assert not to_a.seen("/first")
            assert not b.leading and len(to_b.seen(WRITES)) == written_by_b
        finally:
            for replica in (a, b):
                replica.stop(signal.SIGTERM)


@pytest.fixture
async def rivals(cluster, pods, monkeypatch):
    """A leader behind a proxy, and a way to make other candidates. A Lease lasts 2 s."""
    for name, seconds in {"DURATION": 2, "MARGIN": 0.8, "PERIOD": 0.05}.items():
        monkeypatch.setattr(leadership, name, seconds)
    pods.create("a", "1", scheduler="nobody")
    elect(cluster.plane, pods.namespace, "a")
    with Proxy(cluster.plane) as proxy:
        async with (
            Client(proxy.kubeconfig(cluster.plane.kubeconfig)) as slow,
            Client(cluster.plane.kubeconfig) as direct,
        ):
            leader = Election(slow, pods.namespace, "a", 1, False, {})
            await leader.win(lambda: None)
            yield proxy, leader, lambda name: Election(direct, pods.namespace, name, 1, True, {})


async def begin_write(leader, pods, fault, **options):
    patch = {"metadata": {"labels": {"written": "yes"}}}
    writing = asyncio.create_task(leader.client.patch(f"{pods.path}/a", patch, **options))
    while not fault.hits:
        await asyncio.sleep(0.01)
    return writing


def expiry(proxy):
    """When the server drops the leader's write, had it arrived at once."""
    (call,) = proxy.seen(WRITES)
    return call.time + float(call.query["timeout"].removesuffix("s"))


@pytest.mark.parametrize("scheduler_lost", [False, True])
async def test_the_lease_is_kept_and_renewed_until_a_held_write_is_answered(
    cluster, pods, rivals, scheduler_lost
):
    proxy, leader, candidate = rivals
    held = proxy.inject(WRITES, held=True)
    writing = await begin_write(leader, pods, held)
    if scheduler_lost:
        elect(cluster.plane, pods.namespace, "b")
        await leader.keep()
    writing.cancel()  # as the end of a term does
    resigning = asyncio.create_task(leader.resign())
    succeeding = asyncio.create_task(candidate("b").win(lambda: None))
    await asyncio.sleep(1.25 * leadership.DURATION)
    assert not succeeding.done()
    with pytest.raises(ApiError, match="no longer the leader"):
        await leader.client.patch(f"{pods.path}/a", {})
    held.lift()
    await asyncio.gather(resigning, succeeding)
    assert [call.status for call in proxy.seen(WRITES)] == [200]


@pytest.mark.parametrize("fault", [{"held": True}, {"status": 504}], ids=str)
async def test_a_write_without_an_answer_keeps_the_lease_until_it_has_expired(pods, rivals, fault):
    proxy, leader, _ = rivals
    with pytest.raises(ApiError):
        await (await begin_write(leader, pods, proxy.inject(WRITES, **fault), timeout=0.2))
    await leader.resign()
    assert proxy.seen("PUT .*/leases/")[-1].time > expiry(proxy)


@pytest.mark.parametrize(
    "successor", ["another replica", "itself, restarted", "restore", "the Lease deleted"]
)
async def test_after_a_crash_nobody_leads_until_the_last_write_has_expired(cluster, pods, rivals, successor):
    proxy, leader, candidate = rivals
    writing = await begin_write(leader, pods, held := proxy.inject("", held=True))
    second, waiting = candidate("a" if "itself" in successor else "b"), asyncio.Event()
    winning = asyncio.create_task(second.seize() if successor == "restore" else second.win(waiting.set))
    if "deleted" in successor:
        await waiting.wait()
        cluster.plane.request("DELETE", lease_path(pods.namespace, names.WRITER_LEASE))
    await winning
    assert time.monotonic() > expiry(proxy) + 0.9 * leadership.MARGIN
    with pytest.raises(ApiError, match="no longer the leader"):
        await leader.client.patch(f"{pods.path}/a", {})
    await leader.keep()
    held.lift()
    await writing


async def test_a_lease_that_could_not_be_given_up_in_an_outage_is_given_up_after_it(cluster, pods, rivals):
    proxy, leader, _ = rivals
    outage = proxy.inject("", status=503)
    await leader.keep()
    await leader.resign()
    elect(cluster.plane, pods.namespace, "b")
    outage.lift()
    rounds = asyncio.Event()
    standing_by = asyncio.create_task(leader.win(rounds.set))
    await rounds.wait()
    standing_by.cancel()
    lease = cluster.plane.request("GET", lease_path(pods.namespace, names.WRITER_LEASE))
    assert not lease["spec"].get("holderIdentity")


async def test_a_standby_notices_an_outage_that_would_end_a_term_and_waits_for_its_end(rivals):
    proxy, standby, _ = rivals
    await standby.resign()
    standby._scheduler_leads = partial(asyncio.sleep, 0, False)
    standing_by = asyncio.create_task(race(standby.win(lambda: None), standby.lose_touch()))
    await asyncio.sleep(leadership.DURATION - leadership.MARGIN + 0.1)
    assert not standing_by.done()
    outage = proxy.inject("", status=503)
    await standing_by
    assert not standby.leads
    returning = asyncio.create_task(standby.get_in_touch())
    await asyncio.sleep(2 * leadership.PERIOD)
    assert not returning.done()
    outage.lift()
    await returning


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


async def test_a_standby_knows_whether_anyone_leads_and_so_whether_to_take_pods(rivals):
    _, leader, candidate = rivals
    standby = candidate("b")
    assert leader.someone_leads() and not standby.someone_leads()
    standby._scheduler_leads = partial(asyncio.sleep, 0, False)  # its kube-scheduler never wins

    async def watch():
        while not standby.someone_leads():
            await asyncio.sleep(0.01)
        began = time.monotonic()
        while standby.someone_leads():  # the leader renews no more
            await asyncio.sleep(0.01)
        assert time.monotonic() - began > leadership.DURATION, "a failover must fit in"

    await race(standby.win(lambda: None), watch())
    assert not standby.someone_leads()
