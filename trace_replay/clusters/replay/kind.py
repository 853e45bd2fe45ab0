"""A kind cluster with cpushare installed from the chart."""

import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from allocator.errors import UserError
from scheduler.support import names
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.processes import wait_for
from trace_replay.clusters.control_plane.schedulers import DEFAULT_SCHEDULER
from trace_replay.clusters.replay.entry import Entry
from trace_replay.clusters.replay.sites import ExistingSite, Stage

CHECKOUT = Path(__file__).parents[3]
NAMESPACE = "cpushare-system"


class ChartSite(ExistingSite):
    """A cluster that is ours alone and has the image. `values` are the chart's, for every run."""

    def __init__(self, kubeconfig: Path, chart: Path, values: Mapping[str, Any]):
        super().__init__(kubeconfig)
        self._chart, self._values = chart, values
        self._install({})  # now, so that real nodes have the same room under every policy

    @contextmanager
    def stage(self, namespace: str, entry: Entry) -> Iterator[Stage]:
        if entry.contender.from_file:  # the image does not hold it
            with super().stage(namespace, entry) as stage:
                yield stage
            return
        stock = entry.contender.uses_kube_scheduler
        with self.borrow(namespace):
            if not stock:
                self._install({"config": entry.config(), "extraArgs": entry.flags()})
            yield Stage(self.kubeconfig, DEFAULT_SCHEDULER if stock else names.SCHEDULER)

    def _install(self, values: Mapping[str, Any]) -> None:
        values = {**self._values, "replicas": 1, **values}
        access = f"--kubeconfig={self.kubeconfig}"
        release = f"--namespace={NAMESPACE}", "--create-namespace", "cpushare", self._chart
        options = "--values=-", "--wait", "--timeout=10m"
        _run(
            program("helm"), "upgrade", "--install", access, *release, *options, stdin=yaml.safe_dump(values)
        )
        leader = f"/api/v1/namespaces/{NAMESPACE}/services/cpushare:9090/proxy/leader"
        ask = [str(program("kubectl")), access, "get", f"--raw={leader}"]
        wait_for(lambda: subprocess.run(ask, capture_output=True).returncode == 0, "cpushare to lead")


@contextmanager
def kind_cluster() -> Iterator[ChartSite]:
    checkout = next(
        (found for found in (CHECKOUT, Path.cwd()) if (found / "deploy/kind.yaml").exists()), None
    )
    if checkout is None:
        raise UserError("--cluster kind builds cpushare's image, so run it in a checkout of cpushare")
    engine = shutil.which("docker") or shutil.which("podman")
    if engine is None:
        raise UserError("--cluster kind needs docker or podman; --cluster local needs neither")
    kind, name = program("kind"), f"cpushare-{secrets.token_hex(3)}"
    image = f"localhost/cpushare:{name}"
    with tempfile.TemporaryDirectory(prefix="cpushare-") as folder:
        kubeconfig, archive = Path(folder, "kubeconfig"), Path(folder, "image.tar")
        _run(engine, "build", f"--tag={image}", checkout)
        try:
            _run(engine, "save", f"--output={archive}", image)
        finally:
            _run(engine, "rmi", "--no-prune", image)  # its layers stay, for the next build
        cluster = f"--name={name}", f"--kubeconfig={kubeconfig}"  # the user's own kubeconfig stays as it is
        try:
            _run(
                kind, "create", "cluster", *cluster, f"--config={checkout / 'deploy/kind.yaml'}", "--wait=5m"
            )
            _run(kind, "load", "image-archive", archive, f"--name={name}")
            values = {"image": {"repository": "localhost/cpushare", "tag": name, "pullPolicy": "Never"}}
            yield ChartSite(kubeconfig, checkout / "deploy/chart", values)
        finally:
            _run(kind, "delete", "cluster", *cluster)


def _run(*command: str | Path, stdin: str = "") -> None:
    words = [Path(command[0]).name, *map(str, command[1:])]
    print("$", *words, file=sys.stderr)
    done = subprocess.run(command, input=stdin, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise UserError(f"{words[0]} ended with status {done.returncode}:\n{done.stdout[-3000:]}")
