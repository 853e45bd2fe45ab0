"""A stand-in for kube-state-metrics and cAdvisor, which no package index has as programs.

Names, labels and the conditions under which a series exists follow kube-state-metrics' internal/store.
"""

import json
import re
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

from scheduler.kube.quantities import parse

PHASES = ("Pending", "Succeeded", "Failed", "Unknown", "Running")
UNITS = {"cpu": "core", "memory": "byte"}


def unix(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def line(metric, labels, value):
    pairs = ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items())
    return f"{metric}{{{pairs}}} {value}"


def exported(name):
    return re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"[^a-zA-Z0-9_]", "_", name)).lower()


def amounts(quantities):
    for name, quantity in quantities.items():
        yield {"resource": exported(name), "unit": UNITS.get(name, "integer")}, float(parse(quantity))


def pod_series(pod):
    """As with every label and annotation on the allowlists."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    node = {"node": spec.get("nodeName", "")}
    series = [
        ("created", {}, unix(metadata["creationTimestamp"])),
        ("info", node | {"priority_class": spec.get("priorityClassName", "")}, 1),
        ("restart_policy", {"type": spec["restartPolicy"]}, 1),
        ("scheduler", {"name": spec["schedulerName"]}, 1),
        *(("status_phase", {"phase": phase}, int(phase == status.get("phase"))) for phase in PHASES),
    ]
    for kind in "label", "annotation":
        given = metadata.get(f"{kind}s", {})
        series.append((f"{kind}s", {f"{kind}_{exported(key)}": text for key, text in given.items()}, 1))
    for owner in metadata.get("ownerReferences") or [{"kind": "", "name": "", "controller": ""}]:
        leads = str(owner.get("controller", False)).lower()
        series.append(
            (
                "owner",
                {"owner_kind": owner["kind"], "owner_name": owner["name"], "owner_is_controller": leads},
                1,
            )
        )
    if status.get("startTime"):
        series.append(("start_time", {}, unix(status["startTime"])))
    states = [found["state"] for found in status.get("containerStatuses", ())]
    for found in status.get("containerStatuses", ()):
        begins = [times["startedAt"] for times in found["state"].values() if "startedAt" in times]
        series += [("container_state_started", {"container": found["name"]}, unix(at)) for at in begins]
    if ends := [unix(state["terminated"]["finishedAt"]) for state in states if "terminated" in state]:
        series.append(("completion_time", {}, max(ends)))
    for prefix, field in ("container", "containers"), ("init_container", "initContainers"):
        for container in spec.get(field, ()):
            name = {"container": container["name"]}
            if field == "initContainers":
                series.append(
                    ("init_container_info", name | {"restart_policy": container.get("restartPolicy", "")}, 1)
                )
            for side, quantities in container["resources"].items():
                series += [
                    (f"{prefix}_resource_{side}", name | node | of, value)
                    for of, value in amounts(quantities)
                ]
    own = {"namespace": metadata["namespace"], "pod": metadata["name"], "uid": metadata["uid"]}
    return [line(f"kube_pod_{metric}", own | labels, value) for metric, labels, value in series]


def node_series(node):
    name = {"node": node["metadata"]["name"]}
    return [
        *(
            line("kube_node_status_allocatable", name | of, value)
            for of, value in amounts(node["status"]["allocatable"])
        ),
        *(line("kube_node_spec_taint", name | taint, 1) for taint in node["spec"].get("taints", ())),
    ]


def use_series(pod, core_seconds):
    """cAdvisor counts the container, and again the pod's own cgroup."""
    metadata = pod["metadata"]
    own, cgroup = (
        {"namespace": metadata["namespace"], "pod": metadata["name"]},
        f"/kubepods/pod{metadata['uid']}",
    )
    return [
        line("container_cpu_usage_seconds_total", own | labels, core_seconds)
        for labels in ({"container": "main", "id": f"{cgroup}/main"}, {"container": "", "id": cgroup})
    ]


@contextmanager
def serving(scrape):
    """Yields an address on loopback, which answers with the lines that `scrape` gives."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = "".join(f"{one}\n" for one in scrape()).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
