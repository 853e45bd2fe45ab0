import os
import subprocess
import sys
from collections import defaultdict
from unittest.mock import Mock

import llvmlite.binding
import numpy as np
import pytest

from allocator import curves
from allocator.compiled import processors
from allocator.curves.jobs import pack, utility

PROGRAM = "from package.outer import outer; print(outer(), len(outer.stats.cache_hits))"


def answer(folder, cache, program=PROGRAM, **settings):
    """Run a kernel in a new process: its result, and whether it came from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"} | settings
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=environment, text=True
    ).split()


@pytest.fixture
def package(tmp_path):
    """A kernel that reaches a constant through another module's function."""
    package = tmp_path / "package"
    package.mkdir()
    (package / "outer.py").write_text(
        "from allocator.compiled import kernel\nfrom package import middle\n"
        "@kernel\ndef outer(factor=1): return factor * middle.number()"
    )
    (package / "middle.py").write_text(
        "from allocator.compiled import inner\nfrom package.constants import NUMBER\n"
        "@inner\ndef number(): return NUMBER"
    )
    (package / "constants.py").write_text("NUMBER = 1")
    return package


def test_the_cache_follows_what_is_imported_and_nothing_else(tmp_path, package):
    assert answer(tmp_path, tmp_path / "cache") == ["1", "0"]
    (package / "unrelated.py").write_text("NUMBER = 3")
    assert answer(tmp_path, tmp_path / "cache") == ["1", "1"]
    (package / "constants.py").write_text("NUMBER = 2")
    assert answer(tmp_path, tmp_path / "cache") == ["2", "0"]


def test_a_cache_that_cannot_be_written_is_read_and_what_it_lacks_is_compiled(tmp_path, package):
    assert answer(tmp_path, package / "outer.py" / "no folder can be made here") == ["1", "0"]
    answer(tmp_path, tmp_path / "cache")
    before = {file: file.read_bytes() for file in tmp_path.glob("cache/*/*/*")}
    assert before
    # Root may write anywhere, so the refusal is injected.
    read_only = "import os; os.access = lambda path, mode: mode != os.W_OK; "
    program = (
        read_only + "from package.outer import outer; print(outer(), outer(2.5), len(outer.stats.cache_hits))"
    )
    assert answer(tmp_path, tmp_path / "cache", program) == ["1", "2.5", "1"]
    assert {file: file.read_bytes() for file in tmp_path.glob("cache/*/*/*")} == before


def test_python_can_call_what_kernels_call():
    job = pack(1, curves.LOG, 0.5, 2.0, 4.0, 1.0, 4.0)[0]
    assert utility(job, 4.0, None) == pytest.approx(2 * np.log(1.5))


def test_prebuilt_kernels_serve_this_processor_and_older_ones(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/outer.py").write_text(
        "from allocator.compiled import kernel\ndef unlike(): return 7\nouter = kernel(unlike)"
    )
    build = "from scheduler.prebuilding import prebuild; from package.outer import outer; prebuild(outer)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, env=environment, check=True)
    for older in ({}, {"NUMBA_CPU_NAME": "generic"}):
        assert answer(tmp_path, tmp_path / "cache", CPUSHARE_KERNELS="portable", **older) == ["7", "1"]


def test_a_processor_gets_no_level_whose_features_it_lacks(monkeypatch):
    def best(*lacking):
        features = defaultdict(lambda: True, dict.fromkeys(lacking, False))
        monkeypatch.setattr(llvmlite.binding, "get_host_cpu_features", lambda: Mock(get=features.__getitem__))
        return processors.best_level()

    monkeypatch.setattr(llvmlite.binding, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    assert [best(), best("avx512vl"), best("fma")] == ["x86-64-v4", "x86-64-v3", "generic"]
    monkeypatch.setattr(llvmlite.binding, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    assert best() == "generic"
