"""Gangs on a real API server and kube-scheduler."""

import signal
import time
from contextlib import suppress

import pytest

from benchmarks.gangs import live
from tests.support.builders import terms
from tests.support.cluster import a_pod, audited, condition, wait_for
from tests.support.scheduler_rig import run_all
from trace_replay.clusters.control_plane.local import ApiError

HOST, GPU = "kubernetes.io/hostname", "example.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
POD_GROUP = {"scheduling.x-k8s.io/pod-group": "train"}
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DEFINITION = {
    "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
    "spec": {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "podgroups", "kind": "PodGroup"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def submit(pods, name, cpu="1", memory="1Mi", labels=None, limits=None, **options):
    pod = a_pod(name, cpu, **options)
    pod["metadata"]["labels"] = labels or {}
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"]["memory"], resources["limits"] = memory, limits or {}
    pods.submit(pod)
    return name


def a_gang(pods, job, count, size=None, **options):
    annotations = terms(job=job, **{"min-pods": size or count})
    return [submit(pods, f"{job}-{n}", annotations=annotations, **options) for n in range(count)]


def bound(pods):
    return {
        pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods.all() if "nodeName" in pod["spec"]
    }


def is_served(plane, path):
    with suppress(ApiError):
        return plane.request("GET", path)


def about(app, key=HOST):
    return {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}


def test_two_gangs_that_each_fit_half_run_one_after_the_other_at_smaller_shares(rig, pods):
    rig.nodes(2, memory=2048)
    with audited(rig.plane):
        blockers = [submit(pods, f"blocker-{n}", memory="1Gi") for n in range(2)]
        run_all(pods, *blockers)
        for n in range(4):
            for job in "ab":
                submit(pods, f"{job}-{n}", "3", "1Gi", annotations=terms(job=job, **{"min-pods": 4}))
        pods.delete(blockers[0])
        run_all(pods, submit(pods, "small"))
        assert bound(pods).keys() == {blockers[1], "small"}
        pods.delete("small")
        pods.delete(blockers[1])
        first = wait_for(lambda: len(names := list(bound(pods))) == 4 and names)
        assert len({name[0] for name in first}) == 1
        for name in first:
            pods.delete(name)
        run_all(pods, *(pod["metadata"]["name"] for pod in pods.all()))


def test_a_gang_that_is_short_or_too_large_is_told_so_and_disturbs_nobody(rig, pods):
    rig.nodes(memory=2048)
    run_all(pods, submit(pods, "resident", "4"))
    short, large = a_gang(pods, "short", 2, size=3), a_gang(pods, "large", 3, memory="1Gi")
    submit(pods, "bad", "0", annotations=terms(**{"min-pods": "many"}))
    assert "it needs 3 and has 2" in rig.event(pods, short[0], "GangIncomplete")
    assert "gang of 3 is too large" in rig.event(pods, large[0], "GangTooLarge")
    assert "whole number" in rig.event(pods, "bad", "BadAnnotation")
    assert (bound(pods).keys(), pods.share("resident")) == ({"resident", "bad"}, 4000)
    last = submit(pods, "last", annotations=terms(job="short", **{"min-pods": 3}))
    run_all(pods, *short, last)


def test_a_pod_group_counts_once_the_cluster_has_that_kind_and_its_pods_may_come_first(rig, pods):
    rig.nodes()
    run_all(pods, submit(pods, "early", labels=POD_GROUP))
    pods.delete("early")
    path = f"/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{pods.namespace}/podgroups"
    rig.plane.request("POST", DEFINITIONS, DEFINITION)
    try:
        definition = f"{DEFINITIONS}/{DEFINITION['metadata']['name']}"
        wait_for(lambda: is_served(rig.plane, path))
        members = [submit(pods, name, labels=POD_GROUP) for name in "ab"]
        run_all(pods, submit(pods, "lone"))
        group = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": "train"},
        }
        rig.plane.request("POST", path, group | {"spec": {"minMember": 3}})
        run_all(pods, submit(pods, "later"))
        assert bound(pods).keys() == {"lone", "later"}
        run_all(pods, submit(pods, "c", labels=POD_GROUP), *members)
    finally:
        rig.plane.request("DELETE", definition)


def test_a_kueue_pod_group_starts_when_kueue_has_let_all_of_it_go(rig, pods):
    rig.nodes()
    options = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "train", "kueue.x-k8s.io/managed": "true"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    gate = {"name": "kueue.x-k8s.io/admission"}
    submit(pods, "a", **options)
    submit(pods, "b", **options, schedulingGates=[gate])
    run_all(pods, submit(pods, "lone"))
    assert bound(pods).keys() == {"lone"}
    rig.plane.request("PATCH", f"{pods.path}/b", {"spec": {"schedulingGates": [gate | {"$patch": "delete"}]}})
    run_all(pods, "a", "b")


def test_gangs_among_lone_pods_all_finish_though_a_leader_leaves_one_half_bound(rig, pods):
    rig.nodes(2, memory=4096)
    others = rig.pods()
    for name in a_gang(pods, "done", 2, duration=0.1):
        pods.wait_for_phase(name, "Succeeded")
    rig.proxy.inject(r"^POST .*/half-[45]/binding$", status=503)
    with audited(rig.plane):
        half = a_gang(pods, "half", 6, memory="1Gi")
        run_all(pods, *half[:4])
        with rig.stopped(signal.SIGTERM):
            rig.proxy.reset()
            for n in range(4):  # they would take the room of the last two
                submit(others, f"lone-{n}", memory="2Gi", annotations=terms(weight=100))
            late = submit(pods, "late", duration=0.1, annotations=terms(job="done", **{"min-pods": 2}))
        run_all(pods, *half)
        pods.wait_for_phase(late, "Succeeded")
        for n in range(8):
            a_gang(pods, f"gang{n}", 2 + n % 4, cpu="2", memory="1Gi", duration=0.1)
            submit(pods, f"lone-{n}", memory="1Gi", duration=0.1)
        others.delete_all()
        for name in half:
            pods.delete(name)
        wait_for(lambda: {pod["status"]["phase"] for pod in pods.all()} == {"Succeeded"})


def test_no_member_binds_while_kube_scheduler_refuses_one_because_of_the_others(rig, pods):
    rig.nodes(3, prefix="east", labels={"zone": "east"}, memory=1024)
    member = {"annotations": terms(job="train", **{"min-pods": 2}), "memory": "1Gi"}
    gang = [
        submit(pods, own, labels={"app": own}, affinity={"podAntiAffinity": about(other, "zone")}, **member)
        for own, other in ("ab", "ba")
    ]
    wait_for(
        lambda: any(
            "anti-affinity" in condition(pod, "PodScheduled").get("message", "") for pod in pods.all()
        )
    )
    others = [submit(pods, f"other-{n}", memory="1Gi") for n in range(3)]
    run_all(pods, *others)
    assert bound(pods).keys() == set(others)
    pods.delete(others[0])
    rig.nodes(prefix="west", labels={"zone": "west"})
    run_all(pods, *gang)


def test_roles_that_each_shut_out_only_their_own_like_start_on_the_same_nodes(rig, pods):
    rig.nodes(2)
    member = {"annotations": terms(job="train", **{"min-pods": 4}), "cpu": "3"}
    gang = [
        submit(pods, f"{role}-{n}", labels={"app": role}, affinity={"podAntiAffinity": about(role)}, **member)
        for role in ("server", "worker")
        for n in range(2)
    ]
    run_all(pods, *gang)


def test_members_that_need_another_s_node_start_with_it_once_a_node_holds_them_all(rig, pods):
    rig.nodes(2, memory=2048)
    member = {"annotations": terms(job="train", **{"min-pods": 3}), "memory": "1Gi"}
    head = submit(pods, "head", labels={"app": "head"}, **member)
    workers = [submit(pods, name, affinity={"podAffinity": about("head")}, **member) for name in "ab"]
    rig.event(pods, head, "GangTooLarge")
    assert not bound(pods)
    rig.nodes(prefix="large", memory=3072)
    run_all(pods, head, *workers)
    assert set(bound(pods).values()) == {"large-0"}


def test_members_that_need_one_zone_shrink_the_one_that_holds_them(rig, pods):
    for zone, nodes in (("a", 2), ("b", 3), ("c", 2)):
        rig.nodes(nodes, prefix=zone, labels={"zone": zone}, memory=1536)
    run_all(pods, *(submit(pods, f"resident-{n}", "4") for n in range(7)))
    together = {"labels": {"app": "train"}, "affinity": {"podAffinity": about("train", "zone")}}
    gang = a_gang(pods, "train", 3, memory="1Gi", **together)
    run_all(pods, *gang)
    assert {bound(pods)[name] for name in gang} == {"b-0", "b-1", "b-2"}


def test_members_with_devices_share_the_node_that_has_them(rig, pods):
    rig.nodes(2)
    rig.plane.request("PATCH", "/api/v1/nodes/node-1/status", {"status": {"allocatable": {GPU: "3"}}})
    run_all(pods, submit(pods, "holder", limits={GPU: "1"}))
    gang = a_gang(pods, "train", 3, limits={GPU: "1"})
    run_all(pods, submit(pods, "lone"))
    assert bound(pods).keys() == {"holder", "lone"}
    pods.delete("holder")
    run_all(pods, *gang)


@pytest.mark.parametrize("size", [3, 4])
def test_a_gang_preempts_only_if_it_then_starts(rig, pods, size):
    rig.nodes(memory=4096)
    for name, value in (("gang-high", 1000), ("gang-highest", 2000)):
        rig.plane.apply(
            {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": name},
                "value": value,
            }
        )
    victims = [submit(pods, f"victim-{n}", memory="1Gi", terminationGracePeriodSeconds=0) for n in range(2)]
    run_all(pods, *victims, submit(pods, "safe", memory="1Gi", priorityClassName="gang-highest"))
    gang = a_gang(pods, "train", size, memory="1Gi", priorityClassName="gang-high")
    if size == 3:
        run_all(pods, *gang)
    else:
        time.sleep(1)
        run_all(pods, submit(pods, "lone"))
        assert bound(pods).keys() == {*victims, "safe", "lone"}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_no_gang_of_200_is_left_partly_running_through_a_failover():
    assert [text for passed, text in live.failover(200, seed=0) if not passed] == []
