"""Programs from conda-forge, fetched once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from allocator.errors import UserError

KUBERNETES_VERSION = "1.34.3"

_SERVER = f"kubernetes-server=={KUBERNETES_VERSION}"
PACKAGES = {
    "actionlint": "actionlint==1.7.12",
    "etcd": "etcd>=3.4.16,<3.7",
    "grpcurl": "grpcurl==1.9.3",
    "helm": "kubernetes-helm==4.2.0",
    "kind": "kubernetes-kind==0.31.0",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client=={KUBERNETES_VERSION}",
    "kubelet": _SERVER,
    "prometheus": "prometheus>=2.34",
}


def program(name: str, package: str | None = None) -> Path:
    """The path of a program, fetched if need be. `package` is a conda match spec, for one not in PACKAGES."""
    package = package or PACKAGES[name]
    cache = Path(os.environ.get("CPUSHARE_CACHE") or platformdirs.user_cache_path("cpushare")).absolute()
    prefix = cache / "programs" / re.sub(r"[^\w.]+", "-", package)
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():  # whoever held the lock may have fetched it
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
                print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
                with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                    thread.submit(asyncio.run, _fetch(package, prefix, cache / "conda")).result()
                complete.touch()
    return prefix / "bin" / name


async def _fetch(package: str, prefix: Path, downloads: Path) -> None:
    import rattler

    channel = os.environ.get("CPUSHARE_CONDA_CHANNEL", "conda-forge")
    try:
        records = await rattler.solve(
            [channel],
            [package],
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False, show_progress=False
        )
    except Exception as error:  # rattler's errors have no common base
        raise UserError(
            f"cannot fetch {package} from {channel}: {error}\n"
            "It is needed once. To use a mirror of conda-forge, set CPUSHARE_CONDA_CHANNEL to its URL."
        ) from error
