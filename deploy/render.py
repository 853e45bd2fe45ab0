"""Run as a script: write the files under deploy/ that derive from others. A test fails when they are stale."""

import subprocess
from pathlib import Path
from typing import Any

import yaml

from scheduler import manifests
from trace_replay.clusters.binaries import KUBERNETES_VERSION, program

DEPLOY = Path(__file__).parent
CHART = DEPLOY / "chart"
NAMESPACE = "cpushare-system"

Manifest = dict[str, Any]


def render(*arguments: str, version: str = KUBERNETES_VERSION) -> list[Manifest]:
    """The chart's objects, given `helm template`'s arguments."""
    release = ["cpushare", CHART, f"--namespace={NAMESPACE}", f"--kube-version={version}"]
    done = subprocess.run([program("helm"), "template", *release, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def chart_files() -> dict[Path, str]:
    """Helm reads nothing outside the chart, so it gets copies of what the sandbox and the tests run with."""
    return {
        CHART / "files" / source.name: _header(f"scheduler/manifests/{source.name}") + source.read_text()
        for source in Path(manifests.__file__).parent.glob("*.yaml")
    }


def plain_manifests() -> dict[Path, str]:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    files: dict[str, list[Manifest]] = {
        "namespace": [namespace],
        "cpushare": [],
        "restore": [],
        "dry-run": [namespace, *render("--set=dryRun=true")],
    }
    for manifest in render("--set=webhook.certificate=external"):
        helms = manifest["metadata"].pop("annotations", {})
        kept = "helm.sh/resource-policy" in helms
        files["restore" if "helm.sh/hook" in helms else "namespace" if kept else "cpushare"].append(manifest)
    return {
        DEPLOY / "manifests" / f"{name}.yaml": _header("deploy/chart")
        + yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)
        for name, objects in files.items()
    }


def _header(source: str) -> str:
    return f"# Written by deploy/render.py from {source}. Do not edit.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


if __name__ == "__main__":
    for derive in (chart_files, plain_manifests):
        for path, text in derive().items():
            path.write_text(text)
