import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """Real traces, wire captures and reference optima, which the project may not redistribute."""
    folder = os.environ.get("CPUSHARE_TEST_DATA")
    if not folder:
        pytest.skip("CPUSHARE_TEST_DATA is not set")
    return Path(folder)
