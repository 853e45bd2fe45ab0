from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import audited
from tests.support.scheduler_rig import Rig

_shared = ExitStack()
_rigs = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """The control plane serves this folder's tests, and would slow down all that follow."""
    try:
        return (yield)
    finally:
        if nextitem is None or nextitem.path.parent != Path(__file__).parent:
            _rigs.clear()
            _shared.close()


@pytest.fixture
def cluster():
    """An empty cluster. A test that needs cpushare running takes `rig`."""
    if not _rigs:
        _rigs.append(Rig(_shared))
    rig = _rigs[0]
    start = rig.replica.serve.log.stat().st_size
    yield rig
    log = rig.replica.serve.log.read_bytes()[start:].decode()
    print(log)  # shown when the test fails
    rig.clean()
    assert "Traceback" not in log


@pytest.fixture
def rig(cluster):
    cluster.start()
    return cluster


@pytest.fixture
def pods(cluster):
    return cluster.pods()


@pytest.fixture
def node(rig):
    """The kubelet of one 4-core node, which must never be over capacity."""
    kubelet = rig.nodes()
    with audited(rig.plane):
        yield kubelet
