"""The Dockerfile, built by buildah with no registry and no network."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REPOSITORY, TAG = "localhost/cpushare", "test"
BASE_PYTHON = "3.11"  # Debian bookworm's


def build_product_image(folder):
    """The image's archive. `folder` keeps the base, the wheels and the layers, so a second build is quick."""
    if missing := [name for name in ("buildah", "debootstrap") if not shutil.which(name)]:
        pytest.skip(f"{', '.join(missing)} not installed: run .ci/install-kubelet --image")
    context, archive = folder / "context", folder / "cpushare.tar"
    if not (folder / "base").exists():
        _make_base(folder)
    if not (context / "wheels").exists():
        _download_wheels(context / "wheels")
    _copy_sources(context)
    arguments = ["--build-arg=BASE=localhost/base", "--build-arg=PIP_NO_INDEX=1", "--layers"]
    _buildah(folder, *_BUILD, *arguments, f"--tag={REPOSITORY}:{TAG}", context)
    archive.unlink(missing_ok=True)
    _buildah(folder, "push", f"{REPOSITORY}:{TAG}", f"docker-archive:{archive}:{REPOSITORY}:{TAG}")
    return archive


_BUILD = ("build", "--isolation=chroot", "--pull-never")


def _buildah(folder, *arguments):
    private = ["unshare", "--mount", "--net", "sh", "-c", 'mount -t tmpfs tmpfs /var/lib && exec "$@"', "--"]
    storage = [f"--root={folder}/storage", f"--runroot={folder}/state", "--storage-driver=overlay"]
    environment = {"PATH": os.environ["PATH"], "TMPDIR": str(folder)}
    subprocess.run([*private, "buildah", *storage, *arguments], env=environment, check=True)


def _make_base(folder):
    base = folder / "base"
    options = ["--variant=minbase", "--include=python3-venv"]
    subprocess.run(["unshare", "--mount", "debootstrap", *options, "bookworm", base / "root"], check=True)
    shutil.rmtree(base / "root/var/cache/apt")
    (base / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
    _buildah(folder, *_BUILD, "--tag=localhost/base", base)


def _download_wheels(wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = project["build-system"]["requires"] + project["project"]["dependencies"]
    options = [
        f"--python-version={BASE_PYTHON}",
        "--only-binary=:all:",
        f"--constraint={ROOT}/constraints.txt",
    ]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, f"--dest={wheels}", *needed], check=True
    )


def _copy_sources(context):
    """All of the checkout but its largest folders, so that .dockerignore has its work to do."""
    for old in context.iterdir():
        if old.is_dir() and old.name != "wheels":
            shutil.rmtree(old)
    left_out = shutil.ignore_patterns(".git", ".venv", ".*_cache", "wheels")
    shutil.copytree(ROOT, context, ignore=left_out, dirs_exist_ok=True)
