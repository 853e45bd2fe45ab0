"""cpushare's wheel, built from this checkout and unpacked outside it."""

import shutil
import subprocess
import sys

from deploy.render import DEPLOY


def install_wheel(folder):
    """Returns the folder that holds its packages. Its dependencies are this environment's."""
    source, target = folder / "source", folder / "installed"
    left_out = shutil.ignore_patterns(
        ".git", ".venv", ".*_cache", "__pycache__", "*.egg-info", "build", "wheels"
    )
    shutil.copytree(DEPLOY.parent, source, symlinks=True, ignore=left_out)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source]
    subprocess.run(build, check=True, cwd=folder, capture_output=True)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    shutil.unpack_archive(wheel, target, "zip")
    return target
