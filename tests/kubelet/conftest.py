import os

import pytest

from tests.support.cluster import Pods
from tests.support.kubelet import RealNode, private_network
from trace_replay.clusters.control_plane.local import ControlPlane


@pytest.fixture(scope="module")
def node():
    if os.cpu_count() < 2:
        pytest.skip("the node needs two cores")
    with private_network(), ControlPlane() as plane, RealNode(plane, millicores=2000) as node:
        yield node


@pytest.fixture
def pods(node):
    pods = Pods(node.plane)
    yield pods
    pods.delete_all()
