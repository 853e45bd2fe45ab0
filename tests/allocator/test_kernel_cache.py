import os
import subprocess
import sys
from collections import defaultdict
from unittest.mock import Mock

import llvmlite.binding

from allocator.compiled import processors


def answer(folder, cache, **settings):
    """Run a kernel in a new process: its result, and whether it came from the cache."""
    program = "from package.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"} | settings
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=environment, text=True
    ).split()


def test_the_cache_is_reused_follows_imports_and_need_not_be_writable(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "outer.py").write_text(
        "from allocator.compiled import kernel\nfrom package.number import number\n"
        "@kernel\ndef outer(): return number()"
    )
    number = "from allocator.compiled import inner\n@inner\ndef number(): return {}"
    (package / "number.py").write_text(number.format(1))
    assert answer(tmp_path, tmp_path / "cache") == ["1", "0"]
    assert answer(tmp_path, tmp_path / "cache") == ["1", "1"]
    (package / "number.py").write_text(number.format(2))
    assert answer(tmp_path, tmp_path / "cache") == ["2", "0"]
    assert answer(tmp_path, package / "number.py" / "no folder can be made here") == ["2", "0"]


def test_prebuilt_kernels_serve_this_processor_and_older_ones(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/outer.py").write_text(
        "from allocator.compiled import kernel\n@kernel\ndef outer(): return 7"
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
