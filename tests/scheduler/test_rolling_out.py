"""A Namespace's label and settings, on the real control plane."""

import os
import signal

import pytest

from allocator.errors import UserError
from scheduler.commands.restore import restore
from tests.support import builders
from tests.support.builders import container, guaranteed, owner, terms
from tests.support.cluster import Pods, wait_for
from tests.support.rollout import ENABLED, change_namespace, label_crowd_and_remove_the_label
from tests.support.scheduler_rig import fill, is_gated, requests_of, run_all
from trace_replay.clusters.control_plane.processes import answers

DEFAULT = "default-scheduler"
KUEUE_PLAIN = {"kueue.x-k8s.io/managed": "true"}


def unedited(*containers, **options):
    return builders.a_pod(*containers or [container(cpu="2")], **{"schedulerName": DEFAULT} | options)


def admitted(pods, manifest):
    return pods.plane.request("POST", f"{pods.path}?dryRun=All", manifest)


def saved(pod):
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return {"metadata": {"name": "copy", "annotations": pod["metadata"]["annotations"]}, "spec": spec}


def scheduler_of(pods, **options):
    pod = admitted(pods, unedited(**options))
    name, tolerated = pod["spec"]["schedulerName"], [found["key"] for found in pod["spec"]["tolerations"]]
    assert (name == "cpushare") == is_gated(pod) == ("pool" in tolerated)
    return name


def test_a_namespace_is_labelled_and_crowded_and_without_the_label_gets_its_requests_back(node, pods):
    label_crowd_and_remove_the_label(pods, "node-0")


def test_the_label_counts_for_the_very_next_pod_but_not_for_all_kinds(rig, pods):
    for label in ("true", None, "True", "false") * 5:
        change_namespace(pods, label)
        assert scheduler_of(pods) == ("cpushare" if label in ("true", "True") else DEFAULT)
    change_namespace(pods, "true")
    assert scheduler_of(pods, schedulerName="volcano") == "volcano"
    for options in (
        {"labels": {ENABLED: "false"}},
        {"owners": [owner("DaemonSet")]},
        {"nodeName": "node-0"},
        {"priorityClassName": "system-cluster-critical"},
    ):
        assert scheduler_of(pods, **options) == DEFAULT, options

    copy = admitted(rig.pods(), saved(admitted(pods, unedited())))
    assert copy["spec"]["schedulerName"] == DEFAULT and not is_gated(copy)
    assert not copy["metadata"].get("annotations")


@pytest.mark.parametrize("name", ["kube-system", "kube-public", "not-allowed"])
def test_the_label_does_nothing_on_a_system_namespace_or_one_that_is_not_allowed(rig, name):
    pods = Pods(rig.plane, name)
    change_namespace(pods, "true")
    try:
        assert scheduler_of(pods) == DEFAULT
        assert "has no effect here" in rig.event(pods, name, "BadLabel")
    finally:
        change_namespace(pods, None)


def test_only_a_pod_that_opts_in_costs_a_look_up_and_none_is_harmed_when_that_fails(rig, pods):
    def guaranteed_pod():
        pod = admitted(pods, unedited(guaranteed(cpu="1500m")))
        return pod["spec"]["schedulerName"], pod["status"]["qosClass"]

    look_up = f"^GET .*/namespaces/{pods.namespace}"
    assert (scheduler_of(pods), guaranteed_pod()) == (DEFAULT, (DEFAULT, "Guaranteed"))
    assert not rig.proxy.seen(look_up)
    change_namespace(pods, "true", limit_equals_request="share")
    wait_for(lambda: guaranteed_pod() == ("cpushare", "Burstable"))
    for path, scheduler in ((f"{look_up}$", DEFAULT), (f"{look_up}/limitranges", "cpushare")):
        fault = rig.proxy.inject(path, status=403)
        assert guaranteed_pod() == (scheduler, "Guaranteed")
        fault.lift()


def test_a_replica_that_is_stopping_takes_no_pod_and_restore_fails_for_one_that_it_left_waiting(rig, pods):
    change_namespace(pods, "true")
    assert is_gated(pods.submit(unedited(name="waits")))
    resigning = rig.proxy.inject("^GET .*/leases/cpushare$", held=True)
    os.kill(rig.replica.serve.pid, signal.SIGTERM)
    wait_for(lambda: not answers(f"{rig.replica.metrics_url}/readyz"))
    scheduler, answered = scheduler_of(pods), rig.replica.serve.running
    resigning.lift()
    wait_for(lambda: not rig.replica.serve.running)
    assert (scheduler, answered) == (DEFAULT, True)

    done = rig.run("restore")
    assert done.returncode == 1 and f"{pods.namespace}/waits" in done.stdout

    change_namespace(pods, None)
    rig.nodes()
    rig.start()
    run_all(pods, "waits")


def test_pods_that_stay_make_way_for_those_whose_namespace_has_left(rig, node, pods):
    staying = rig.pods()
    for tenant in (pods, staying):
        change_namespace(tenant, "true")
    fill(pods, "leaves", cpu="3", scheduler=DEFAULT)
    fill(staying, "stays", cpu="3", scheduler=DEFAULT)
    assert pods.share("leaves") < 3000
    change_namespace(pods, None)
    pods.wait_for_share("leaves", 3000)
    assert 750 <= staying.share("stays") <= 1000
    assert "no longer has the label" in rig.event(pods, "leaves", "FixedLoad")


def test_a_mistake_on_a_namespace_gets_an_event_there_and_its_pods_run_in_full(rig, node, pods):
    change_namespace(pods, "true", alpha="0,5")
    assert "cpushare.io/alpha is '0,5': set it to" in rig.event(pods, pods.namespace, "BadAnnotation")
    fill(pods, "a", "b", scheduler=DEFAULT)
    pods.create("c", "2", scheduler=DEFAULT)
    assert "on its namespace, cpushare.io/alpha" in rig.event(pods, "c", "FixedLoad")
    assert (pods.share("a"), pods.share("b"), pods.share("c")) == (2000, 2000, None)
    change_namespace(pods, alpha="0.6")
    pods.wait_for_phase("c")
    assert min(map(pods.share, "abc")) >= 1200


def test_a_guaranteed_pod_shares_by_its_namespace_s_setting_and_keeps_its_limit(rig, node, pods):
    def class_of(*containers, **options):
        return admitted(pods, unedited(*containers, **options))["status"]["qosClass"]

    part = guaranteed(cpu="2500m")
    change_namespace(pods, "true")
    assert class_of(part) == "Guaranteed"
    change_namespace(pods, limit_equals_request="share")
    assert class_of(part) == "Burstable"
    assert class_of(guaranteed()) == class_of(part, guaranteed("istio-proxy", "1")) == "Guaranteed"
    with_gpu = guaranteed(cpu="2500m")
    with_gpu["resources"]["limits"]["nvidia.com/gpu"] = "1"
    assert class_of(with_gpu) == "Guaranteed"
    assert class_of(part, owners=[owner("ReplicaSet", "web-1")], annotations=terms(alpha=0.5)) == "Burstable"
    worker = {"labels": {"ray.io/cluster": "a"}, "owners": [owner("RayCluster")], "restartPolicy": "Always"}
    assert class_of(part, **worker) == "Burstable"
    scaled = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 2,
    }
    path = f"/apis/autoscaling/v2/namespaces/{pods.namespace}/horizontalpodautoscalers"
    rig.plane.request("POST", path, {"metadata": {"name": "web"}, "spec": scaled})
    for options in (
        {"owners": [owner("ReplicaSet")]},
        {"owners": [owner("StrimziPodSet")], "restartPolicy": "Always"},
        {"labels": {"spark-role": "driver"}},
        {"labels": {"ray.io/cluster": "a", "ray.io/node-type": "head"}},
        {"labels": KUEUE_PLAIN},
        {"owners": [owner("ReplicaSet", "web-1")], "annotations": terms(alpha=0.5)},
        {"labels": {ENABLED: "false"}},
        {"schedulerName": "volcano"},
    ):
        assert class_of(part, **options) == "Guaranteed", options

    change_namespace(pods, limit_equals_request="share-whole-cores")
    for name in "ab":
        pods.submit(unedited(guaranteed(cpu="3"), name=name))
        pods.wait_for_phase(name)
    for pod in pods.all():
        assert requests_of(pod)["main"] < 2999
        assert pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "3"
    elsewhere = admitted(rig.pods(), saved(pods.get("a")))
    assert (elsewhere["status"]["qosClass"], requests_of(elsewhere)) == ("Guaranteed", {"main": 3000})
    # As when Kueue's webhook, which comes after ours, has made it a plain pod.
    lowered = saved(admitted(pods, unedited(part)))
    assert requests_of(lowered) == requests_of(admitted(pods, lowered)) == {"main": 2499}
    lowered["metadata"]["labels"] = KUEUE_PLAIN
    assert admitted(pods, lowered)["status"]["qosClass"] == "Guaranteed"
    pods.delete("b")
    pods.wait_for_share("a", 2999)

    for number, limit in enumerate(({"min": {"cpu": "2"}}, {"maxLimitRequestRatio": {"cpu": "1"}})):
        strict = rig.pods()
        change_namespace(strict, "true", limit_equals_request="share-whole-cores")
        rule = {"metadata": {"name": f"rule-{number}"}, "spec": {"limits": [{"type": "Container", **limit}]}}
        rig.plane.request("POST", f"/api/v1/namespaces/{strict.namespace}/limitranges", rule)
        assert admitted(strict, unedited(guaranteed()))["status"]["qosClass"] == "Guaranteed"


async def test_the_dry_run_and_restore_can_be_limited_to_one_namespace(rig, node, pods):
    other = rig.pods()
    fill(pods, "stock", cpu="3", scheduler=DEFAULT)
    for tenant in (pods, other):
        tenant.create("waits", "2", scheduler=DEFAULT)
    change_namespace(pods, alpha="0.5")
    report = rig.run("serve", "--dry-run", "--once", f"--only-namespace={pods.namespace}").stdout
    rows = {words[0]: (words[1], words[5]) for words in map(str.split, report.splitlines()[1:-1])}
    assert rows == {f"{pods.namespace}/stock": ("shrink", "1500m"), f"{pods.namespace}/waits": ("start", "1")}

    for tenant in (pods, other):
        tenant.delete("waits")
    pods.delete("stock")
    for tenant in (pods, other):
        fill(tenant, "shrunken", cpu="1500m", annotations=terms(alpha=0.1))
    fill(other, "crowd", cpu="3500m", annotations=terms(alpha=1))
    rig.replica.serve.stop(signal.SIGTERM)
    other.delete("crowd")
    report = await restore(rig.plane.kubeconfig, None, None, 0, False, False, pods.namespace)
    assert report.restored == {f"{pods.namespace}/shrunken"} and not report.left
    wait_for(lambda: pods.share("shrunken") == 1500 > other.share("shrunken"))
    for name, message in (("", "the name of one namespace"), ("test-misspelt", "not found")):
        with pytest.raises(UserError, match=message):
            await restore(rig.plane.kubeconfig, None, None, 0, False, False, name)

    change_namespace(pods, "true")  # while cpushare is down
    fill(pods, "meanwhile", cpu="100m", scheduler=DEFAULT)
    assert pods.get("meanwhile")["spec"]["schedulerName"] == DEFAULT
