"""Run as a script: write the files under deploy/ that derive from others. A test fails when one is stale."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

from scheduler import manifests
from trace_replay.clusters.binaries import KUBERNETES_VERSION, program

DEPLOY = Path(__file__).parent
CHART = DEPLOY / "chart"
NAMESPACE = "cpushare-system"
GUARD = "cpushare-is-live-so-set-restore.in-dry-run"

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


def dashboard() -> dict[Path, str]:
    source = {"type": "prometheus", "uid": "${source}"}
    panels: list[Manifest] = []
    top = 0
    for title, row in yaml.safe_load((DEPLOY / "dashboard.yaml").read_text()).items():
        panels.append({"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}})
        width, height = 24 // len(row), 4 if row[0].get("type") == "stat" else 8
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top + 1, "w": width, "h": height}
            panels.append(_panel(**panel) | {"datasource": source, "gridPos": place})
        top += 1 + height
    namespaces = {
        "type": "query",
        "name": "namespace",
        "datasource": source,
        "query": "label_values(cpushare_namespace_lent_cpu_cores, namespace)",
        "refresh": 2,  # whenever the time range changes
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
    }
    whole = {
        "uid": "cpushare",
        "title": "cpushare",
        "schemaVersion": 39,
        "graphTooltip": 1,  # one crosshair for all panels
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [{"type": "datasource", "name": "source", "query": "prometheus"}, namespaces]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, 1)],
    }
    return {CHART / "files/dashboard.json": json.dumps(whole, indent=1) + "\n"}


def _panel(queries: dict[str, str], unit: str = "short", **fields: Any) -> Manifest:
    defaults: Manifest = {"unit": unit}
    if fields.get("type") == "stat":  # else any value above 80 is red
        defaults["color"] = {"mode": "fixed", "fixedColor": "text"}
    # A stat is an instant query, lest it show the last value of a series that has gone.
    kind = {"instant": fields.get("type") == "stat"}
    targets = [
        {"refId": letter, "legendFormat": legend, "expr": _expression(query), **kind}
        for letter, (legend, query) in zip("ABCDEFGH", queries.items(), strict=False)
    ]
    return {"type": "timeseries", **fields, "fieldConfig": {"defaults": defaults}, "targets": targets}


def _expression(query: str) -> str:
    """The quantile of no observations is NaN, which a comparison drops."""
    return query.replace("RATE", "$__rate_interval") + (" >= 0" if "histogram_quantile" in query else "")


def plain_manifests() -> dict[Path, str]:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    files: dict[str, list[Manifest]] = {
        "namespace": [namespace],
        "cpushare": [],
        "restore": [],
        "dry-run": [namespace, *_without_guard(render("--set=dryRun=true"))],
    }
    for manifest in _without_guard(render()):
        annotations = manifest["metadata"].get("annotations", {})
        if "helm.sh/hook" in annotations:
            del manifest["metadata"]["annotations"]
            files["restore"].append(manifest)
        else:
            files["namespace" if "helm.sh/resource-policy" in annotations else "cpushare"].append(manifest)
    return {
        DEPLOY / "manifests" / f"{name}.yaml": _header("deploy/chart")
        + yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)
        for name, objects in files.items()
    }


def _without_guard(objects: list[Manifest]) -> list[Manifest]:
    """It works by Argo CD's waves. kubectl would go on after its refusal."""
    return [found for found in objects if found["metadata"]["name"] != GUARD]


def _header(source: str) -> str:
    return f"# Written by deploy/render.py from {source}. Do not edit.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


if __name__ == "__main__":
    for derive in (chart_files, dashboard, plain_manifests):
        for path, text in derive().items():
            path.write_text(text)
