"""The nodes that a pod's selectors, affinity and tolerations allow."""

import pytest

from scheduler.kube import records
from scheduler.placement.node_set import NodeSet, Site
from tests.support.builders import (
    a_pod,
    container,
    stored,
)

TWO = container(cpu="2")


def requiring(*expressions, field="matchExpressions"):
    terms_ = [
        {field: [dict(zip(("key", "operator", "values"), found, strict=False))]} for found in expressions
    ]
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms_}}
        }
    }


@pytest.mark.parametrize(
    ("spec", "taint", "allowed"),
    [
        ({"nodeSelector": {"zone": "a"}}, None, True),
        ({"nodeSelector": {"zone": "b"}}, None, False),
        (requiring(("zone", "In", ["b"]), ("cores", "Gt", ["4"])), None, True),
        (requiring(("zone", "Lt", ["4"])), None, False),
        (requiring(("absent", "NotIn", ["a"])), None, True),
        (requiring(("zone", "DoesNotExist")), None, False),
        (requiring(("metadata.name", "In", ["n"]), field="matchFields"), None, True),
        ({}, "NoSchedule", False),
        ({}, "PreferNoSchedule", True),
        ({"tolerations": [{"operator": "Exists"}]}, "NoExecute", True),
        ({"tolerations": [{"key": "pool", "value": "batch"}]}, "NoSchedule", True),
        ({"tolerations": [{"key": "pool", "value": "batch", "effect": "NoExecute"}]}, "NoSchedule", False),
    ],
)
def test_selectors_affinity_and_taints_decide_where_room_is_made(spec, taint, allowed):
    taints = [{"key": "pool", "value": "batch", "effect": taint}] if taint else []
    node = {"metadata": {"name": "n", "labels": {"zone": "a", "cores": "8"}}, "spec": {"taints": taints}}
    node_set = NodeSet.of(stored(a_pod(TWO, **spec)).spec)
    assert node_set.allows(Site.of(stored(node, records.Node))) == allowed
