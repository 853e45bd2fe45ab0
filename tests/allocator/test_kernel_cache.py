import os
import subprocess
import sys


def answer(folder, cache):
    """Run a kernel in a new process: its result, and whether it came from the cache."""
    program = "from package.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=environment, text=True
    ).split()


def test_the_cache_is_reused_follows_imports_and_need_not_be_writable(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "outer.py").write_text(
        "from allocator.compiling import kernel\nfrom package.number import number\n"
        "@kernel\ndef outer(): return number()"
    )
    number = "from allocator.compiling import inner\n@inner\ndef number(): return {}"
    (package / "number.py").write_text(number.format(1))
    assert answer(tmp_path, tmp_path / "cache") == ["1", "0"]
    assert answer(tmp_path, tmp_path / "cache") == ["1", "1"]
    (package / "number.py").write_text(number.format(2))
    assert answer(tmp_path, tmp_path / "cache") == ["2", "0"]
    assert answer(tmp_path, package / "number.py" / "no folder can be made here") == ["2", "0"]
