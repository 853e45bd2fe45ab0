"""What one tenant can and cannot do to another."""

import json

from tests.support.builders import a_pod, container, terms
from tests.support.cluster import condition, wait_for
from tests.support.scheduler_rig import fill, requests_of, run_all

ORIGINAL = "cpushare.io/original-cpu"


def record_of(pod):
    return json.loads(pod["metadata"]["annotations"][ORIGINAL])


def annotate(pods, name, annotations):
    pods.plane.request("PATCH", f"{pods.path}/{name}", {"metadata": {"annotations": annotations}})


def test_cpu_follows_the_operators_namespace_weights_not_the_tenants_own(rig, node, pods):
    heavy = rig.pods("heavy")
    fill(pods, "boastful", cpu="4", annotations=terms(weight=100, alpha=0.1))
    fill(heavy, "modest", cpu="4", annotations=terms(alpha=0.1))
    wait_for(lambda: heavy.share("modest") > 2 * pods.share("boastful"), "about three to one")


def test_a_namespace_outside_the_allow_list_is_scheduled_but_never_resized(rig, node, pods):
    outsider = rig.pods("outsider")
    fill(outsider, "theirs", annotations=terms(beta=2))
    fill(pods, "a", "b")
    assert "namespaces.allow" in rig.event(outsider, "theirs", "FixedLoad")
    assert not rig.proxy.seen("theirs/resize")


def test_a_bad_annotation_makes_its_pod_fixed_load_and_stops_nothing_else(rig, node, pods):
    fill(pods, "bad", annotations=terms(alpha="50%"))
    fill(pods, "capped", "plain", annotations=terms(beta=1000))
    message = rig.event(pods, "bad", "BadAnnotation")
    assert "cpushare.io/alpha is '50%'" in message and "such as 0.5" in message
    assert "allows 1 to 4" in rig.event(pods, "capped", "Capped")
    assert pods.share("bad") == 2000


def test_a_limit_range_raises_the_floor_so_that_no_resize_is_refused(rig, node, pods):
    limits = {"limits": [{"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}]}
    path = f"/api/v1/namespaces/{pods.namespace}/limitranges"
    rig.plane.request("POST", path, {"metadata": {"name": "ratio"}, "spec": limits})
    fill(pods, "a", "b", "c", "d", limit="2", annotations=terms(alpha=0.25))
    assert [pods.share(name) for name in "abcd"] == [1000] * 4
    assert {call.status for call in rig.proxy.seen("/resize$")} <= {200, 409}


def test_growing_does_not_fill_a_quota(rig, node, pods):
    path = f"/api/v1/namespaces/{pods.namespace}/resourcequotas"
    rig.plane.request("POST", path, {"metadata": {"name": "cpu"}, "spec": {"hard": {"requests.cpu": "3"}}})

    def used():
        return rig.plane.request("GET", f"{path}/cpu")["status"].get("used", {}).get("requests.cpu")

    wait_for(used, "the quota to be counted")
    fill(pods, "greedy", cpu="1", annotations=terms(beta=4))
    fill(pods, "next", cpu="2")  # refused, had greedy grown
    assert pods.share("greedy") == 1000


def test_a_forged_record_wins_nothing_and_an_edited_one_is_put_back(rig, node, pods):
    fill(pods, "a", "b", "c")
    wait_for(lambda: pods.share("a") < 2000)
    genuine = record_of(pods.get("a"))
    inflated = genuine | {"containers": {"main": genuine["containers"]["main"] | {"request": "4"}}}
    annotate(pods, "a", {ORIGINAL: json.dumps(inflated)})
    annotate(pods, "b", {ORIGINAL: None})
    assert "put back" in rig.event(pods, "a", "OriginalEdited")
    pods.wait_until("b", lambda pod: ORIGINAL in pod["metadata"].get("annotations", {}))
    assert record_of(pods.get("a"))["containers"]["main"]["request"] == "2"
    pods.delete("b")
    pods.delete("c")
    pods.wait_for_share("a", 2000)

    small = {"main": {"request": "2", "wrote": "200m"}}
    pods.submit(
        a_pod(
            container(cpu="200m"),
            name="copy",
            annotations={ORIGINAL: json.dumps(genuine | {"containers": small})},
        )
    )
    uid = pods.create("forged", "200m")["metadata"]["uid"]
    annotate(pods, "forged", {ORIGINAL: json.dumps(genuine | {"uid": uid, "containers": small})})
    run_all(pods, "copy", "forged")
    fill(pods, "later", cpu="100m")
    assert rig.metric("cpushare_node_requested_cpu_cores") == 2.5
    assert [requests_of(pods.get(name))["main"] for name in ("copy", "forged")] == [200, 200]


def test_someone_elses_resize_becomes_the_new_original(rig, node, pods):
    fill(pods, "a", "b", "c")
    wait_for(lambda: pods.share("a") < 2000)
    pods.resize("a", "700m")
    pods.wait_until("a", lambda pod: record_of(pod)["containers"].get("main", {}).get("request") != "2")
    pods.delete("c")
    pods.wait_for_share("b", 2000)
    pods.wait_for_share("a", 700)
    assert rig.metric("cpushare_node_requested_cpu_cores") == 2.7


def test_a_small_job_goes_ahead_of_a_large_one_that_was_waiting(rig, node, pods):
    firm = terms(alpha=1, job="large")
    for index in range(12):
        pods.create(f"large-{index}", "1", annotations=firm)
    pods.create("small", "1", annotations=terms(alpha=1))

    def running():
        return [pod["metadata"]["name"] for pod in pods.all() if pod["status"]["phase"] == "Running"]

    wait_for(lambda: len(running()) >= 3, "a full node")
    if "small" not in running():
        pods.delete(running()[0])
    pods.wait_for_phase("small")
    assert sum(condition(pod, "PodScheduled").get("status") == "True" for pod in pods.all()) <= 4
