"""A late, lossy or refusing API server, and a kubelet that does not do as it is told."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from tests.support.builders import terms
from tests.support.cluster import audited, condition, wait_for
from tests.support.scheduler_proxy import POD_LIST, POD_WATCH
from tests.support.scheduler_rig import fill, is_gated, run_all


def binding(pod, node="node-0"):
    metadata = pod["metadata"]
    return {
        "PodName": metadata["name"],
        "PodNamespace": metadata["namespace"],
        "PodUID": metadata["uid"],
        "Node": node,
    }


def is_bound(pod):
    return "nodeName" in pod["spec"]


def test_with_a_late_watch_only_one_of_two_pods_gets_the_room_that_is_left(rig, node, pods):
    fill(pods, "firm", cpu="3", annotations=terms(alpha=1))
    rig.proxy.watch_delay = 2
    for name in "ab":
        pods.create(name, "1200m", annotations=terms(alpha=0.5))
    wait_for(lambda: "Running" in (pods.get(name)["status"]["phase"] for name in "ab"), "one to run")
    loser = next(name for name in "ab" if not is_bound(pods.get(name)))
    assert rig.ask("bind", binding(pods.get(loser)))["Error"]
    assert sum(is_bound(pods.get(name)) for name in "ab") == 1


def test_no_resident_grows_into_the_room_of_a_pod_between_filter_and_bind(rig, node, pods):
    fill(pods, "resident", "leaving", cpu="4")
    held = rig.proxy.inject("newcomer/binding", held=True)
    pods.create("newcomer", "1", annotations=terms(alpha=1))
    wait_for(lambda: held.hits, "the binding")
    pods.delete("leaving")
    wait_for(lambda: pods.share("resident") > 2000, "the resident to grow")
    assert pods.share("resident") <= 3000
    held.lift()
    pods.wait_for_share("newcomer", 1000)


def test_the_same_bind_twice_succeeds_and_is_counted_once(rig, node, pods):
    bound = rig.metric("cpushare_pods_bound_total")
    held = rig.proxy.inject("/binding", held=True)
    pod = pods.create("a", "1")
    wait_for(lambda: held.hits, "the binding")
    with ThreadPoolExecutor() as threads:
        again = threads.submit(rig.ask, "bind", binding(pod))
        held.lift()
        assert again.result() == {"Error": ""}
    pods.wait_for_phase("a")
    assert rig.ask("bind", binding(pod)) == {"Error": ""}
    assert rig.ask("bind", binding(pod, "elsewhere"))["Error"]
    assert rig.metric("cpushare_pods_bound_total") == bound + 1
    assert rig.metric("cpushare_node_allocated_cpu_cores") == 1


def test_writes_that_were_applied_but_not_answered_lose_neither_room_nor_request(rig, node, pods):
    for pattern in ("/a/binding$", "/a/resize$", "PATCH .*/b$", "/c/resize$"):
        rig.proxy.inject(pattern, times=1, status=504, applied=True)
    fill(pods, "a", "b", "c")
    assert all(fault.hits for fault in rig.proxy.faults)
    pods.delete("b")
    pods.wait_for_share("a", 2000)
    pods.wait_for_share("c", 2000)


def test_while_one_nodes_patches_hang_other_nodes_keep_moving(rig, pods):
    rig.nodes(2, millicores=8000)
    stuck, free = ({"kubernetes.io/hostname": f"node-{index}"} for index in range(2))
    names = [f"stuck-{index}" for index in range(10)]
    for name in names:
        pods.create(name, "800m", nodeSelector=stuck)
    run_all(pods, *names)
    hang = rig.proxy.inject("PATCH .*/stuck-", held=True)
    pods.create("behind", "8", nodeSelector=stuck, annotations=terms(alpha=0.7))
    wait_for(lambda: hang.hits, "a hanging PATCH")
    fill(pods, "a", "b", cpu="8", nodeSelector=free)
    assert not is_bound(pods.get("behind"))
    hang.lift()
    pods.wait_for_phase("behind")


def test_a_failed_resize_is_tried_again_and_a_429_is_honoured(rig, node, pods):
    fill(pods, "a", cpu="4")
    rig.proxy.inject("/a/resize$", times=1, status=429, retry_after=2)
    rig.proxy.inject("/a/resize$", times=1, status=500)
    fill(pods, "b")
    first, second, *_ = calls = rig.proxy.seen("/a/resize$")
    assert [call.status for call in calls[:2]] == [429, 500]
    assert second.time - first.time >= 2


def test_cpu_that_the_kubelet_never_acknowledges_is_not_handed_out_nor_asked_for_in_a_storm(rig, node, pods):
    fill(pods, "deaf", cpu="4")
    node.silent.add("deaf")
    pods.create("newcomer", "2")
    wait_for(lambda: rig.proxy.seen("deaf/resize"), "the shrink")
    assert rig.ask("filter", {"Pod": pods.get("newcomer"), "NodeNames": []})["NodeNames"] == []
    time.sleep(1.5)  # in which nothing may happen
    assert not is_bound(pods.get("newcomer"))
    assert len([call for call in rig.proxy.seen("deaf/resize") if call.status == 200]) == 1
    assert rig.metric("cpushare_node_allocated_cpu_cores") == 4


def test_a_resize_that_the_kubelet_finds_infeasible_is_taken_back_and_the_pod_stays_fixed(rig, node, pods):
    fill(pods, "pinned", "other")
    node.pinned.add("pinned")
    fill(pods, "newcomer")
    assert "did not apply" in rig.event(pods, "pinned", "Grown")
    pod = pods.wait_until("pinned", lambda pod: not condition(pod, "PodResizePending"))
    assert pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"
    sent = len(rig.proxy.seen("pinned/resize"))
    fill(pods, "another", cpu="1")
    assert len(rig.proxy.seen("pinned/resize")) == sent
    assert rig.metric("cpushare_resizes_stalled_total", reason="infeasible") >= 1


def test_a_pod_deleted_during_a_gap_in_the_watch_gives_its_cpu_back_after_the_410(rig, node, pods):
    fill(pods, "stays", "goes", cpu="3")
    rig.proxy.mute_pod_watches()
    expired = rig.proxy.inject(POD_WATCH, times=1, status=410)
    relist = rig.proxy.inject(POD_LIST, held=True)
    pods.delete("goes")
    rig.proxy.cut_pod_watches()
    wait_for(lambda: relist.hits, "the LIST")
    assert rig.ask("bind", binding(pods.get("stays"))) == {"Error": ""}, "it answers meanwhile"
    relist.lift()
    pods.wait_for_share("stays", 3000)
    assert expired.hits


def test_a_grow_that_another_schedulers_pod_overtakes_fails_no_pod(rig, pods):
    rig.nodes()
    held = rig.proxy.inject("ours/resize", held=True)
    fill(pods, "ours", cpu="1", annotations=terms(beta=4))
    wait_for(lambda: held.hits, "the grow")
    fill(pods, "theirs", scheduler="default-scheduler")
    held.lift()
    wait_for(lambda: rig.proxy.seen("ours/resize")[0].status, "the grow to land")
    pods.wait_until("ours", lambda pod: not condition(pod, "PodResizePending") and pods.share("ours") > 1000)
    assert pods.share("theirs") == 2000 and pods.share("ours") <= 2000


def test_after_a_crash_bounds_come_from_the_originals_and_a_cold_cache_strands_no_pod(rig, pods):
    rig.nodes()
    with audited(rig.plane):
        fill(pods, "a", "b", "c")
        rig.replica.serve.stop(signal.SIGKILL)
        pods.delete("b")
        pods.delete("c")
        assert not is_gated(pods.create("early", "1")), "the webhook fails open"
        cold = rig.proxy.inject(POD_LIST, held=True)
        rig.replica.serve.start()
        pods.wait_until(
            "early", lambda pod: "reading the cluster" in condition(pod, "PodScheduled").get("message", "")
        )
        cold.lift()
        pods.wait_for_share("early", 1000)  # with no event to wake it but kube-scheduler's own backoff
        pods.wait_for_share("a", 2000)


def test_a_quiet_cluster_gets_no_writes_but_the_leases(rig, node, pods):
    pods.create("a", "1000m")
    pods.create("b", "1e0")
    pods.create("tiny", "0.1m")
    pods.create("huge", "192k")
    run_all(pods, "a", "b", "tiny")
    assert not rig.proxy.seen("/resize$")
    pods.wait_until("huge", lambda pod: not is_gated(pod))
    wait_for(lambda: len(rig.proxy.seen("PUT .*/leases/")) >= 1)
    rig.proxy.calls.clear()
    renewals = wait_for(lambda: len(found := rig.proxy.seen("PUT .*/leases/")) >= 2 and found)
    assert all(later.time - earlier.time >= 0.5 for earlier, later in pairwise(renewals))
    assert not rig.proxy.seen("^(PATCH|POST) .*/pods/")
