"""Kubernetes objects as plain dicts, and a copy of the cluster to show them to."""

import itertools

import msgspec

from allocator.curves import CurveTable
from scheduler.cluster.cluster import Cluster
from scheduler.config import Config
from scheduler.endpoints.callers import Callers
from scheduler.endpoints.enrolling import Enrolling
from scheduler.endpoints.webhook import Webhook
from scheduler.kube import Changes, records
from scheduler.pods.opt_in import Membership
from scheduler.pods.original import Seal
from scheduler.policy import Policy, Strategy
from scheduler.support.clock import Clock

SEAL = Seal(b"key")
_versions = itertools.count(1)


def container(name="main", cpu=None, limit=None, memory=None, memory_limit=None, **more):
    sides = {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": limit, "memory": memory_limit}}
    resources = {side: {key: value for key, value in both.items() if value} for side, both in sides.items()}
    return {"name": name, "image": "none", "resources": resources, **more}


def sidecar(name, cpu):
    return container(name, cpu, restartPolicy="Always")


def guaranteed(name="main", cpu="2"):
    return container(name, cpu, cpu, "1Gi", "1Gi")


def terms(**given):
    return {f"cpushare.io/{key}": str(value) for key, value in given.items()}


def owner(kind, name="owner", uid=None):
    return {"apiVersion": "v1", "kind": kind, "name": name, "uid": uid or f"uid-{name}", "controller": True}


def a_pod(*containers, name="pod", namespace=None, annotations=None, labels=None, owners=(), **spec):
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    metadata |= {"ownerReferences": list(owners)} | ({"namespace": namespace} if namespace else {})
    spec = {"schedulerName": "cpushare", "restartPolicy": "Never", "containers": list(containers), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def stored(manifest, kind=records.Pod, **more):
    """The record that a watch would give for it, at a version newer than any before."""
    metadata = {"namespace": "default", "uid": f"uid-{manifest['metadata']['name']}", "generation": 1}
    metadata |= manifest["metadata"] | {"resourceVersion": str(next(_versions))}
    return msgspec.convert(manifest | {"metadata": metadata} | more, kind)


def a_cluster(config=None):
    config = msgspec.convert(config or {}, Config)
    return Cluster(
        Policy(config.policy, Strategy(), CurveTable()), config, SEAL, Clock(), "cpushare", "default"
    )


def a_webhook(guard, config=None, client=None):
    """Without a client, only for pods that name cpushare and are not Guaranteed."""
    config = msgspec.convert(config or {}, Config)
    return Webhook(
        "cpushare",
        config.node_pool,
        SEAL,
        guard,
        Enrolling(client, Membership(), config, lambda: True),
        Callers(client, "default"),
    )


def show(cluster, manifest, qos="Burstable"):
    """The entry for a pod."""
    pod = stored(manifest, status={"qosClass": qos} | manifest.get("status", {}))
    cluster.pods.observe(pod)
    return cluster.pods.by_uid[pod.metadata.uid]


def show_rule(cluster, kind, name="rule", **spec):
    cluster.apply_rules(Changes([stored({"metadata": {"name": name}, "spec": spec}, kind)], []))


def bounds(entry):
    return entry.fact.floor, entry.fact.request, entry.fact.ceiling
