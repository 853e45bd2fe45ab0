"""Nodes that kube-scheduler would accept for a claim, in its rarer cases, are not ruled out."""

import msgspec
import pytest

from scheduler.kube import Changes, records
from scheduler.placement.node_set import Site
from scheduler.placement.volumes import Volumes
from tests.support.builders import a_pod, container, stored

SITES = {name: Site(name, {"name": name}, (), {}) for name in "ab"}
ON_A = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "name", "operator": "In", "values": ["a"]}]}]}
LOCAL = {"capacity": {"storage": "1"}, "nodeAffinity": {"required": ON_A}}
BY_HAND = ("storageclasses", "late", {"provisioner": "kubernetes.io/no-provisioner"})
DISK = {"spec": {"csi": {"driver": "disks", "volumeHandle": "same"}}}
POOL = {"storageClassName": "late", "capacity": "1", "nodeTopology": {"matchLabels": {"name": "a"}}}


def claim(name="data", **spec):
    return "persistentvolumeclaims", name, {"spec": {"storageClassName": "late"} | spec}


def using(name, **spec):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]
    return stored(a_pod(container(), volumes=volumes, **spec), records.Pod)


CASES = {
    "capacity that the driver does not ask to be heeded": (
        [claim(), ("storageclasses", "late", {"provisioner": "disks"}), ("csistoragecapacities", "a", POOL)],
        set(),
    ),
    "a volume that is kept for the claim, and misses its selector": (
        [
            claim(selector={"matchLabels": {"fast": "yes"}}),
            BY_HAND,
            (
                "persistentvolumes",
                "v",
                {"spec": LOCAL | {"claimRef": {"namespace": "default", "name": "data"}}},
            ),
        ],
        {"b"},
    ),
    "a class given by the old annotation": (
        [
            claim(),
            BY_HAND,
            (
                "persistentvolumes",
                "v",
                {
                    "spec": LOCAL,
                    "metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "late"}},
                },
            ),
        ],
        {"b"},
    ),
    "two volumes of one disk, which is attached already": (
        [
            claim(volumeName="v"),
            claim("mounted", volumeName="w"),
            *(("persistentvolumes", name, DISK) for name in "vw"),
            ("csinodes", "a", {"spec": {"drivers": [{"name": "disks", "allocatable": {"count": 1}}]}}),
        ],
        set(),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_the_nodes_that_cannot_have_the_volume_are_ruled_out(case):
    volumes, (objects, expected) = Volumes(), CASES[case]
    for kind, name, fields in objects:
        (store,) = (store for store in volumes.stores if store.path.endswith(kind))
        namespace = "default" if kind.endswith("claims") else ""
        metadata = fields.get("metadata", {}) | {"name": name, "namespace": namespace, "uid": name}
        store.apply(Changes([msgspec.convert(fields | {"metadata": metadata}, store.kind)], []))
    volumes.count(using("mounted", nodeName="a"), 1)
    assert volumes.ruled_out(using("data"), SITES) == expected
