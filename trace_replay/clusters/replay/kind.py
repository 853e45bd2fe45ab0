"""A kind cluster that has cpushare's image, and is removed afterwards."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trace_replay.clusters.binaries import program
from trace_replay.clusters.replay.chart import ChartSite
from trace_replay.clusters.replay.engine import PROVIDER, SHIPPED, Engine
from trace_replay.clusters.replay.steps import Step

REPOSITORY = "localhost/cpushare"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# Every node claims all of the host's cores. This is about what the control plane and the replay take of them.
_WORKER = """
kind: JoinConfiguration
nodeRegistration: {kubeletExtraArgs: {system-reserved: cpu=400m}}
"""


@dataclass(frozen=True)
class KindCluster:
    engine: Engine
    name: str
    folder: Path

    @property
    def kubeconfig(self) -> Path:
        """The user's own stays as it is."""
        return self.folder / "kubeconfig"

    @property
    def image_values(self) -> dict[str, str]:
        return {"repository": REPOSITORY, "tag": self.name, "pullPolicy": "Never"}

    def load(self, image: str) -> None:
        step, archive = Step("Loading the image into the nodes"), self.folder / "image.tar"
        step.run(self.engine.name, "save", f"--output={archive}", image)
        self.kind(step, "load", "image-archive", archive)
        archive.unlink()

    def kind(self, step: Step, *arguments: str | Path, undoing: bool = False) -> None:
        environment = {PROVIDER: self.engine.name, "KUBECONFIG": str(self.kubeconfig)}
        step.run(program("kind"), *arguments, f"--name={self.name}", environment=environment, undoing=undoing)


@contextmanager
def kind_cluster(
    *, workers: int = 0, node_image: str | None = None, cpushare_image: str | None = None
) -> Iterator[KindCluster]:
    engine = Engine.that_answers()
    config = yaml.safe_load((SHIPPED / "kind.yaml").read_text())
    config["nodes"] += [{"role": "worker", "kubeadmConfigPatches": [_WORKER]} for _ in range(workers)]
    node_image = node_image or config["nodes"][0]["image"]
    for name in ("kind", "kubectl", "helm"):  # what may be out of reach comes before the build
        program(name)
    engine.fetch(node_image)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cpushare-")))
        cluster = KindCluster(engine, f"cpushare-{secrets.token_hex(3)}", folder)
        image = f"{REPOSITORY}:{cluster.name}"
        stack.enter_context(engine.tagged(image, cpushare_image))
        (folder / "kind.yaml").write_text(yaml.safe_dump(config))
        stack.callback(lambda: cluster.kind(Step("Removing the cluster"), "delete", "cluster", undoing=True))
        step = Step(f"Making the kind cluster {cluster.name} with {engine.name}")
        cluster.kind(step, "create", "cluster", f"--config={folder / 'kind.yaml'}", f"--image={node_image}")
        cluster.load(image)
        ready = "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=2m"
        access = f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={folder / 'cache'}"
        Step("Waiting for the nodes").run(program("kubectl"), *access, *ready)
        yield cluster


@contextmanager
def kind_site(burn: bool, node_image: str | None, cpushare_image: str | None) -> Iterator[ChartSite]:
    """Pods that burn get a worker to themselves. Beside idle pods they would use CPU that those request."""
    with kind_cluster(workers=int(burn), node_image=node_image, cpushare_image=cpushare_image) as cluster:
        values: dict[str, Any] = {
            "image": cluster.image_values,
            "nodeSelector": {CONTROL_PLANE: ""},
            "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}],
        }
        yield ChartSite(cluster.kubeconfig, values)
