import pytest

from trace_replay.clusters.replay.engine import Engine


@pytest.fixture(scope="session")
def engine():
    return Engine.that_answers()


@pytest.fixture(scope="session")
def image(engine):
    with engine.tagged(tag := "localhost/cpushare:under-test", None):
        yield tag
