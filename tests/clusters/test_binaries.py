from concurrent.futures import ThreadPoolExecutor

import pytest

from allocator.errors import UserError
from trace_replay.clusters import binaries


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CPUSHARE_CACHE", str(tmp_path / "cache"))


def test_after_an_interrupted_fetch_concurrent_callers_share_one_whole_fetch(monkeypatch):
    fetches = []

    async def fetch(package, prefix, downloads):
        fetches.append(package)
        (prefix / "bin").mkdir(parents=True)  # fails if the first fetch's remains are still there
        (prefix / "bin" / "kind").write_text("half" if len(fetches) == 1 else "whole")
        if len(fetches) == 1:
            raise ConnectionResetError

    monkeypatch.setattr(binaries, "_fetch", fetch)
    with pytest.raises(ConnectionResetError):
        binaries.program("kind")
    with ThreadPoolExecutor(8) as threads:
        contents = set(threads.map(lambda _: binaries.program("kind").read_text(), range(8)))
    assert contents == {"whole"}
    assert len(fetches) == 2


def test_a_channel_without_the_package_is_reported_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("CPUSHARE_CONDA_CHANNEL", tmp_path.as_uri())
    with pytest.raises(UserError, match=r"(?s)cannot fetch kubernetes-kind.*CPUSHARE_CONDA_CHANNEL"):
        binaries.program("kind")
