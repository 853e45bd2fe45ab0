import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_replays_outside_the_checkout(source, tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run(
        "env/bin/pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", package
    )
    run("env/bin/cpushare", "replay")
    results = json.loads((tmp_path / "out/results.json").read_text())["policies"]["cpushare"]
    assert results["jobs_finished"] == results["jobs"] > 0
