"""On a real API server: whatever happens to a shrunken pod and its namespace, it gets its request back."""

import asyncio
import base64
import json
import signal

import msgspec
import pytest

from scheduler.commands import restore as restoring
from scheduler.kube import records
from scheduler.kube.quantities import millicores
from scheduler.pods import original
from tests.support.builders import a_pod, container, terms
from tests.support.cluster import condition, wait_for
from tests.support.scheduler_rig import add_quota, fill, is_gated, requests_of, squeeze
from trace_replay.clusters.control_plane.local import ApiError

ORIGINAL = "cpushare.io/original-cpu"
SECRET = "/api/v1/namespaces/kube-system/secrets/cpushare-seal"
FIRM = terms(alpha=1)


def add_limit_range(pods, **limit):
    spec = {"limits": [{"type": "Container", **limit}]}
    path = f"/api/v1/namespaces/{pods.namespace}/limitranges"
    pods.plane.request("POST", path, {"metadata": {"name": "late"}, "spec": spec})


def resources(pods, name):
    return pods.get(name)["spec"]["containers"][0]["resources"]


def copy_of(pod, name, **spec):
    """As `kubectl get -o json` saves it."""
    metadata = {"name": name, "annotations": pod["metadata"]["annotations"]}
    return pod | {"metadata": metadata, "spec": pod["spec"] | spec}


async def restore(rig, unsealed=False):
    return await restoring.restore(rig.access, None, None, 0, True, unsealed)


def test_a_record_that_is_removed_or_put_back_old_while_nobody_leads_loses_nothing(rig, node, pods):
    fill(pods, "removed", "old", cpu="2")
    neighbours = squeeze(rig, pods, "removed", "old", cpu="1500m")
    saved, share = pods.get("old")["metadata"]["annotations"], pods.share("old")
    fill(neighbours, "second", cpu="1500m", annotations=FIRM)
    wait_for(lambda: pods.share("old") < share)
    with rig.stopped(signal.SIGTERM):
        for name, annotations in (("removed", {ORIGINAL: None}), ("old", saved)):
            rig.plane.request("PATCH", f"{pods.path}/{name}", {"metadata": {"annotations": annotations}})
        neighbours.delete_all()
    pods.wait_for_share("removed", 2000)
    pods.wait_for_share("old", 2000)


async def test_under_another_key_a_record_is_kept_for_restore_unsealed(rig, node, pods):
    fill(pods, "worker")
    neighbours = squeeze(rig, pods, "worker", cpu="2500m")
    key = rig.plane.request("GET", SECRET)["data"]
    try:
        with rig.stopped(signal.SIGTERM):
            rig.plane.request("PATCH", SECRET, {"data": None})
            record = pods.get("worker")["metadata"]["annotations"][ORIGINAL]
        assert "restore --unsealed" in rig.event(pods, "worker", "BadAnnotation")
        fill(neighbours, "late", cpu="100m")
        neighbours.delete_all()
        assert pods.get("worker")["metadata"]["annotations"][ORIGINAL] == record
    finally:
        rig.replica.serve.stop(signal.SIGTERM)
        left = (await restore(rig)).left
        rig.plane.request("PATCH", SECRET, {"data": key})
    assert "--unsealed" in left[f"{pods.namespace}/worker"][2]
    wrong_home = await restoring.restore(rig.plane.kubeconfig, None, "default", 0, True, True)
    assert wrong_home.restored == {f"{pods.namespace}/worker"} and pods.share("worker") == 2000
    assert not condition(pods.get("worker"), ORIGINAL)


def test_a_running_replica_refills_an_emptied_secret_and_seals_anew_under_another_key(rig, node, pods):
    def record():
        return pods.get("worker")["metadata"]["annotations"][ORIGINAL]

    fill(pods, "worker")
    neighbours = squeeze(rig, pods, "worker")
    key, before = rig.plane.request("GET", SECRET)["data"], record()
    rig.plane.request("PATCH", SECRET, {"data": None})
    wait_for(lambda: rig.plane.request("GET", SECRET).get("data") == key, "the key to be put back")
    rig.plane.request("PATCH", SECRET, {"data": {"key": base64.b64encode(b"k" * 32).decode()}})
    wait_for(lambda: record() != before, "a new seal")
    with rig.stopped(signal.SIGTERM):  # which forgets the former key
        neighbours.delete_all()
    pods.wait_for_share("worker", 2000)


def test_a_saved_copy_gets_the_original_and_a_quota_judges_that(rig, node, pods):
    fill(pods, "worker")
    neighbours = squeeze(rig, pods, "worker")
    saved = pods.get("worker")
    pods.delete("worker")
    for scheduler in ("cpushare", "default-scheduler"):
        copy = copy_of(saved, "copy", nodeName=None, schedulerName=scheduler)
        created = rig.plane.request("POST", f"{pods.path}?dryRun=All", copy)
        assert requests_of(created) == {"main": 2000} and ORIGINAL not in created["metadata"].get(
            "annotations", {}
        )

    pods.submit(copy_of(saved, "named"))  # its node has room only for the share
    pods.wait_for_phase("named")
    neighbours.delete("neighbour")
    pods.wait_for_share("named", 2000)

    add_quota(pods, {"cpu": "3500m"})
    for node_name in (None, "node-0"):
        with pytest.raises(ApiError, match="exceeded quota"):
            pods.submit(copy_of(saved, "too-much", nodeName=node_name))


def test_no_pod_and_no_resize_takes_the_quota_that_a_shrink_has_freed(rig, node, pods):
    fill(pods, "a", "b")
    neighbours = squeeze(rig, pods, "a", "b", cpu="2")
    add_quota(pods, {"requests.cpu": "5"})  # after the shrink
    for scheduler in ("cpushare", "default-scheduler"):
        with pytest.raises(ApiError, match=r"exceeded quota: .* original requests"):
            pods.create("third", "2", scheduler=scheduler)
    pods.create("small", "1", scheduler="nobody")
    with pytest.raises(ApiError, match="original requests"):
        pods.resize("small", "1100m")
    neighbours.delete("neighbour")
    pods.wait_for_share("a", 2000)
    pods.wait_for_share("b", 2000)


def test_a_pod_that_gets_past_the_webhook_waits_without_holding_the_quota(rig, node, pods):
    fill(pods, "a", "b")
    neighbours = squeeze(rig, pods, "a", "b", cpu="2")
    add_quota(pods, {"requests.cpu": "4"})
    made = rig.plane.request("GET", f"/api/v1/namespaces/{pods.namespace}/resourcequotas/cpu")["metadata"]
    extra = a_pod(container(cpu="1", memory="1Mi"), name="extra", annotations=FIRM)

    def created_now():
        return rig.plane.request("POST", f"{pods.path}?dryRun=All", extra)["metadata"]["creationTimestamp"]

    with rig.without_webhook(neighbours):
        wait_for(lambda: created_now() > made["creationTimestamp"], "the next second")
        pods.submit(extra)
    assert "lowered while it waits" in rig.event(pods, "extra", "OverQuota")
    shown = json.loads(rig.run("explain", "pod/extra", "--json").stdout)
    assert "quota" in shown["waitsBecause"] and shown["share"] == 0
    neighbours.delete("neighbour")
    pods.wait_for_share("a", 2000)
    pods.wait_for_share("b", 2000)
    assert "nodeName" not in pods.get("extra")["spec"]
    pods.delete("b")
    pods.wait_for_share("extra", 1000)


def test_a_pod_that_was_lowered_before_it_bound_grows_within_a_full_quota(rig, node, pods):
    neighbours = rig.pods()
    fill(neighbours, "neighbour", cpu="3", annotations=FIRM)
    add_quota(pods, {"requests.cpu": "2"})
    fill(pods, "worker")
    neighbours.delete("neighbour")
    wait_for(lambda: pods.share("worker") == 2000, "well before the quota's own recount", seconds=60)
    assert "recount" not in json.dumps(pods.get("worker")["status"])


def test_a_pod_that_is_older_than_its_quota_runs_and_a_lost_pod_stops_counting(rig, node, pods):
    neighbours = rig.pods()
    fill(neighbours, "resident", cpu="4", annotations=FIRM)
    pods.create("older", "3")
    add_quota(pods, {"requests.cpu": "2"})
    neighbours.delete("resident")
    pods.wait_for_share("older", 3000)
    pods.delete("older")

    rig.plane.request("POST", "/api/v1/nodes", {"metadata": {"name": "dead"}})
    add_quota(neighbours, {"requests.cpu": "4"})
    neighbours.create("lost", "3", nodeName="dead", terminationGracePeriodSeconds=1)
    lost = rig.plane.request("DELETE", f"{neighbours.path}/lost")["metadata"]
    quota = f"/api/v1/namespaces/{neighbours.namespace}/resourcequotas/cpu"

    def admitted():
        """Any pod that ends makes the quota's controller count again."""
        created = neighbours.create("prompt", "0", scheduler="nobody")["metadata"]["creationTimestamp"]
        neighbours.delete("prompt")
        return (
            created > lost["deletionTimestamp"]
            and rig.plane.request("GET", quota)["status"]["used"]["requests.cpu"] == "0"
        )

    wait_for(admitted, "the quota to forget the lost pod", every=0.3)
    fill(neighbours, "replacement", cpu="3")


@pytest.mark.parametrize(
    ("limit", "limits"),
    [
        ({"default": {"cpu": "500m", "memory": "64Mi", "ephemeral-storage": "1Gi"}}, None),
        ({"max": {"cpu": "3"}}, {"cpu": "3"}),
        ({"type": "Pod", "max": {"cpu": "3"}}, {"cpu": "3"}),
        (None, {"cpu": "2"}),
    ],
)
def test_a_rule_that_is_newer_than_a_pod_neither_keeps_it_shrunken_nor_limits_it_needlessly(
    rig, node, pods, limit, limits
):
    fill(pods, "worker")
    neighbours = squeeze(rig, pods, "worker")
    add_limit_range(pods, **limit) if limit else add_quota(pods, {"limits.cpu": "2"})
    assert "has no " in rig.event(pods, "worker", "FixedLoad")
    neighbours.delete("neighbour")
    pods.wait_for_share("worker", 2000)
    assert resources(pods, "worker") == {"requests": {"cpu": "2"}} | ({"limits": limits} if limits else {})


def test_a_newer_least_memory_request_is_met_unless_that_would_restart_the_pod(rig, node, pods):
    restarts = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    pods.submit(a_pod(container(cpu="2", resizePolicy=restarts), name="touchy", restartPolicy="OnFailure"))
    pods.wait_for_phase("touchy")
    fill(pods, "worker")
    neighbours = squeeze(rig, pods, "worker", "touchy", cpu="2500m")
    add_limit_range(pods, min={"memory": "64Mi"})
    rig.event(pods, "worker", "FixedLoad")
    neighbours.delete("neighbour")
    pods.wait_for_share("worker", 2000)
    assert resources(pods, "worker") == {"requests": {"cpu": "2", "memory": "64Mi"}}
    assert "would restart" in rig.event(pods, "touchy", "ResizeRefused")


def test_a_resize_that_never_landed_is_told_from_one_that_the_owner_undid(rig, node, pods):
    for name in ("missed", "undone"):
        pods.submit(a_pod(container(cpu="2", memory="1Mi"), name=name))
        pods.wait_for_phase(name)
    neighbours = squeeze(rig, pods, "missed", "undone", cpu="1500m")
    earlier = pods.share("undone")
    fill(neighbours, "second", cpu="1", annotations=FIRM)
    wait_for(lambda: pods.share("undone") < earlier)
    with rig.stopped(signal.SIGTERM):
        neighbours.delete_all()
        undone_to = json.loads(pods.get("undone")["metadata"]["annotations"][ORIGINAL])["containers"]["main"]
        pods.resize("undone", undone_to["replaced"])
        pod, key = pods.get("missed"), base64.b64decode(rig.plane.request("GET", SECRET)["data"]["key"])
        missed, seal = msgspec.convert(pod, records.Pod), original.Seal(key)
        record = original.before_resize(missed, original.find(missed, seal).record, {"main": 1900})
        annotations = {ORIGINAL: seal.close(record).text}
        rig.plane.request("PATCH", f"{pods.path}/missed", {"metadata": {"annotations": annotations}})
        copies = [{"type": ORIGINAL, "status": "True", "message": annotations[ORIGINAL]}]
        rig.plane.request("PATCH", f"{pods.path}/missed/status", {"status": {"conditions": copies}})
        for memory in ("2Mi", "3Mi"):
            resized = {"name": "main", "resources": {"requests": {"memory": memory}}}
            rig.plane.request("PATCH", f"{pods.path}/missed/resize", {"spec": {"containers": [resized]}})
    pods.wait_for_share("missed", 2000)
    assert pods.share("undone") == millicores(undone_to["replaced"]) < 2000


def test_a_cpu_limit_that_a_newer_limit_range_forbids_comes_down_so_that_the_request_can_return(
    rig, node, pods
):
    fill(pods, "worker", limit="8")
    neighbours = squeeze(rig, pods, "worker")
    add_limit_range(pods, max={"cpu": "6"}, maxLimitRequestRatio={"cpu": "2"})
    rig.event(pods, "worker", "FixedLoad")
    neighbours.delete("neighbour")
    pods.wait_for_share("worker", 2000)
    assert resources(pods, "worker")["limits"] == {"cpu": "4"}


async def test_without_the_webhook_a_default_is_forestalled_and_no_memory_limit_can_kill(rig, node, pods):
    capped = rig.pods()
    fill(pods, "worker")
    fill(capped, "worker")
    neighbours = squeeze(rig, pods, "worker", cpu="2500m")
    wait_for(lambda: capped.share("worker") < 2000)
    rig.replica.serve.stop(signal.SIGTERM)
    add_limit_range(pods, default={"cpu": "500m", "memory": "64Mi"})
    add_limit_range(capped, max={"memory": "64Mi"})
    neighbours.delete("neighbour")
    report = await restore(rig)
    assert resources(pods, "worker") == {
        "requests": {"cpu": "2", "memory": "0"},
        "limits": {"cpu": "4", "memory": "64Gi"},  # the whole node
    }
    assert "memory limit" in report.left[f"{capped.namespace}/worker"][2]
    assert "limits" not in resources(capped, "worker")


async def test_restore_counts_a_resize_that_the_kubelet_is_slow_to_apply_or_that_gets_no_answer(
    rig, node, pods
):
    fill(pods, "slow", "unanswered")
    neighbours = squeeze(rig, pods, "slow", "unanswered", cpu="2500m")
    assert is_gated(pods.create("waiting", "64", annotations=FIRM))
    rig.replica.serve.stop(signal.SIGTERM)
    neighbours.delete("neighbour")
    node.silent.add("slow")
    for write in ("unanswered/resize", "waiting"):
        rig.proxy.inject(f"PATCH .*/{write}$", times=1, status=504, applied=True)
    running = asyncio.create_task(
        restoring.restore(rig.proxy.kubeconfig(rig.access), None, None, 0, True, False)
    )
    rig.proxy.calls.clear()
    await asyncio.to_thread(wait_for, lambda: len(rig.proxy.seen("GET /api/v1/nodes")) > 2, "a third round")
    node.silent.clear()
    rig.plane.request("PATCH", f"{pods.path}/slow", {"metadata": {"labels": {"look": "again"}}})
    report = await running
    assert str(report).startswith("Requests restored: 2. Gates removed: 1.") and not report.left
    assert f"{pods.namespace}/waiting" in str(report)
    assert [pods.share(name) for name in ("slow", "unanswered")] == [2000, 2000]
