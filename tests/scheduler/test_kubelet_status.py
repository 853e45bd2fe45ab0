"""What a pod holds, and how far the kubelet has come with a resize."""

import msgspec
import pytest

from scheduler.kube import records
from scheduler.pods import footprint
from scheduler.policy.facts import Kubelet
from tests.support.builders import (
    a_pod,
    container,
    stored,
)

TWO = container(cpu="2")


def running(spec, allocated, actual, *conditions, observed=2):
    status = {
        "name": "main",
        "allocatedResources": {"cpu": allocated},
        "resources": {"requests": {"cpu": actual}},
    }
    pod = a_pod(container(cpu=spec), nodeName="n")
    pod["metadata"]["generation"] = 2
    shown = {"phase": "Running", "observedGeneration": observed, "containerStatuses": [status]}
    return stored(pod, status=shown | {"conditions": list(conditions)})


def pending(reason, observed=2):
    return {"type": "PodResizePending", "status": "True", "reason": reason, "observedGeneration": observed}


@pytest.mark.parametrize(
    ("pod", "held", "kubelet"),
    [
        (running("1", "1", "1000m"), 1000, Kubelet.ACKNOWLEDGED),
        (running("1", "1", "1", observed=0), 1000, Kubelet.ACKNOWLEDGED),
        (running("1", "1", "1", observed=1), 1000, Kubelet.WORKING),
        (running("1", "1", "2"), 2000, Kubelet.WORKING),
        (running("1", "2", "1"), 2000, Kubelet.WORKING),
        (running("1", "1", "1", {"type": "PodResizeInProgress", "status": "True"}), 1000, Kubelet.WORKING),
        (running("3", "1", "1", pending("Deferred")), 3000, Kubelet.DEFERRED),
        (running("3", "1", "1", pending("Infeasible")), 1000, Kubelet.INFEASIBLE),
        (running("3", "1", "1", pending("Infeasible", observed=1)), 3000, Kubelet.WORKING),
        (stored(a_pod(TWO, nodeName="n")), 2000, Kubelet.WORKING),
    ],
)
def test_only_a_full_acknowledgement_counts(pod, held, kubelet):
    standing = footprint.standing(pod)
    assert (standing.held, standing.kubelet) == (held, kubelet)


@pytest.mark.parametrize(
    ("name", "kubelet"),
    {
        "running": Kubelet.ACKNOWLEDGED,
        "resize-deferred": Kubelet.DEFERRED,
        "resize-infeasible": Kubelet.INFEASIBLE,
    }.items(),
)
def test_a_real_kubelets_status_is_understood(test_data, name, kubelet):
    pod = msgspec.json.decode((test_data / "wire" / f"pod-{name}.json").read_bytes(), type=records.Pod)
    standing = footprint.standing(pod)
    assert standing.kubelet == kubelet
    assert standing.held == (standing.spec if kubelet == Kubelet.DEFERRED else standing.actual)
