"""Pods that a resize would harm keep their requests, and their harmless likes do not."""

import pytest

from scheduler.kube import Changes, records, rules
from tests.support.builders import (
    a_cluster,
    a_pod,
    container,
    guaranteed,
    owner,
    show,
    show_rule,
    stored,
    terms,
)

TWO, WILLING = container(cpu="2"), terms(alpha=0.25)
KUEUE, GROUP = {"kueue.x-k8s.io/managed": "true"}, {"kueue.x-k8s.io/pod-group-name": "g"}
GPU = TWO | {"resources": {"requests": {"cpu": "2"}, "limits": {"nvidia.com/gpu": "1"}}}
CLAIMING = {"name": "other", "resources": {"claims": [{"name": "gpu"}]}}


def reading(resource, name="main", cpu="2", **field):
    shown = {"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": resource, **field}}}
    return container(name, cpu, env=[{"name": "PLAIN", "value": "1"}, shown])


def file_of(resource):
    field = {"containerName": "main", "resource": resource}
    return {"downwardAPI": {"items": [{"fieldRef": {}}, {"resourceFieldRef": field}]}}


def willing(*containers, annotations=None, **options):
    return a_pod(*containers, annotations=WILLING | (annotations or {}), **options)


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        (willing(TWO, labels=KUEUE), "Kueue"),
        (willing(TWO, labels=KUEUE | GROUP), ""),
        (willing(TWO, labels=KUEUE, annotations=GROUP), ""),
        (willing(TWO, labels={"kueue.x-k8s.io/podset": "main"}), ""),
        (a_pod(GPU), "nvidia.com/gpu"),
        (a_pod(TWO, initContainers=[GPU]), "nvidia.com/gpu"),
        (willing(GPU), ""),
        (willing(TWO, CLAIMING), "resource claim"),
        (willing(reading("requests.cpu")), "downward API"),
        (
            willing(TWO, initContainers=[reading("requests.cpu", "init", None, containerName="main")]),
            "downward API",
        ),
        (willing(TWO, volumes=[file_of("requests.cpu")]), "downward API"),
        (willing(TWO, volumes=[{"projected": {"sources": [{}, file_of("requests.cpu")]}}]), "downward API"),
        (willing(reading("limits.cpu"), volumes=[file_of("requests.memory")]), ""),
        (willing(TWO, reading("requests.cpu", "istio-proxy", None)), ""),
        (willing(TWO, nodeSelector={"kubernetes.io/os": "windows"}), "Linux"),
        (willing(TWO, nodeName="windows"), "Linux"),
        (willing(TWO, nodeName="linux"), ""),
    ],
)
def test_signs_on_the_pod_or_its_node(pod, reason):
    cluster = a_cluster()
    nodes = [
        {"metadata": {"name": name, "labels": {"kubernetes.io/os": name}}} for name in ("linux", "windows")
    ]
    cluster.apply_nodes(Changes([stored(node, records.Node) for node in nodes], []))
    entry = show(cluster, pod)
    assert entry.fact.floor == (2000 if reason else 500) and reason in entry.reading.fixed_because


@pytest.mark.parametrize(
    ("pod", "floor"),
    [
        (willing(guaranteed()), 2000),
        (willing(guaranteed(), nodeName="n"), 500),
        (willing(guaranteed(cpu="2400m")), 2400),
        (willing(guaranteed() | {"env": reading("limits.cpu")["env"]}, nodeName="n"), 2000),
    ],
)
def test_a_guaranteed_pod_starts_in_full_and_sees_its_own_limit(pod, floor):
    assert show(a_cluster(), pod, "Guaranteed").fact.floor == floor


WEB = {"kind": "Deployment", "name": "web"}


def horizontal(*metrics, target=WEB):
    return {"scaleTargetRef": target, "metrics": list(metrics)}


def vertical(*policies, mode="Recreate"):
    return {
        "targetRef": WEB,
        "updatePolicy": {"updateMode": mode},
        "resourcePolicy": {"containerPolicies": policies},
    }


def metric(name, source="resource", **target):
    return {source: {"name": name, "target": target}}


@pytest.mark.parametrize(
    ("autoscaler", "harmful"),
    [
        (horizontal(), True),
        (horizontal(metric("memory", averageUtilization=80), metric("cpu", averageUtilization=80)), True),
        (horizontal(metric("cpu", "containerResource", averageUtilization=80)), True),
        (horizontal(target={"kind": "Rollout", "name": "web"}), True),
        (horizontal(target={"kind": "StatefulSet", "name": "web"}), False),
        (
            horizontal(
                metric("cpu", averageValue="1"), metric("memory", averageUtilization=80), {"external": {}}
            ),
            False,
        ),
        ({"targetRef": WEB}, True),
        (vertical(mode="InPlaceOrRecreate"), True),
        (vertical({"containerName": "other", "mode": "Off"}), True),
        (vertical({"containerName": "*", "mode": "Off"}, {"containerName": "main"}), True),
        (vertical({"containerName": "*", "controlledResources": ["memory"]}), False),
        (vertical(mode="Off"), False),
        (vertical(mode="Initial"), False),
    ],
)
def test_only_an_autoscaler_that_reads_the_request_holds_a_pod_and_no_annotation_overrides_it(
    autoscaler, harmful
):
    cluster = a_cluster()
    entry = show(cluster, willing(TWO, owners=[owner("ReplicaSet", "web-5d9c")]))
    show_rule(cluster, rules.Autoscaler, **autoscaler)
    assert entry.fact.floor == (2000 if harmful else 500)
