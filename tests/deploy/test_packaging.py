import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.render import CHART, DEPLOY
from tests.support.wheel import install_wheel

# Importing a module whose entry is None fails, as if it were not installed.
AS_IN_THE_IMAGE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import scheduler.commands.restore, scheduler.commands.serve, scheduler.prebuilding, trace_replay.contenders
from cpushare.main import main
sys.argv[1:] = ["trace", "describe", "."]
main()
"""


def with_dependencies(names):
    found = set()
    while names := {canonicalize_name(name) for name in names} - found:
        found |= names
        needs = [Requirement(line) for name in names for line in requires(name) or ()]
        names = [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


def test_serve_and_restore_need_only_what_the_image_holds_and_other_commands_say_what_it_lacks():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())
    held = with_dependencies(project["dependency-groups"]["image"]) | {"cpushare"}
    homes = packages_distributions()
    absent = [module for module in homes if held.isdisjoint(map(canonicalize_name, homes[module]))]
    absent += [
        f"trace_replay.{file.parent.name}" for file in DEPLOY.parent.glob("trace_replay/*/__init__.py")
    ]
    done = subprocess.run([sys.executable, "-c", AS_IN_THE_IMAGE, *absent], capture_output=True, text=True)
    assert "torch" in absent and done.stderr.startswith("cpushare: this needs the Python module"), done.stderr


def test_the_wheel_holds_the_chart_the_clusters_file_and_what_builds_the_image(tmp_path):
    shipped = install_wheel(tmp_path) / "trace_replay/clusters/replay/shipped"
    originals = {file.relative_to(DEPLOY): file for file in (*CHART.rglob("*.*"), DEPLOY / "kind.yaml")}
    originals |= {name: DEPLOY.parent / name for name in ("Dockerfile", ".dockerignore", "constraints.txt")}
    for name, original in originals.items():
        assert (shipped / name).read_bytes() == original.read_bytes()
