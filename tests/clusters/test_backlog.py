"""Ten thousand waiting pods, under the default configuration."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.builders import terms
from tests.support.cluster import Pods, start_cpushare, virtual_nodes, wait_for
from trace_replay.clusters.control_plane.local import ControlPlane

BACKLOG = 10_000


def seconds(found):
    return datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp()


@pytest.mark.slow
def test_a_backlog_gets_its_events_and_placeholders_and_holds_up_no_other_team():
    def listed(path):
        return plane.request("GET", path)["items"]

    def count(path):
        page = plane.request("GET", f"{path}?limit=1")
        return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

    with ControlPlane() as plane, virtual_nodes(plane, 1, 4000), ThreadPoolExecutor(4) as threads:
        start_cpushare(plane)
        large, small, firm = Pods(plane), Pods(plane), terms(alpha=1, job="large")
        large.create("running", "3", annotations=firm)
        large.wait_for_phase("running")
        began, starts = time.time(), []
        created = [threads.submit(large.create, f"p-{n}", "2", annotations=firm) for n in range(BACKLOG)]
        events = f"/api/v1/namespaces/{large.namespace}/events"
        while count(events) < BACKLOG:
            name, asked = f"probe-{len(starts)}", time.monotonic()
            small.create(name, "10m")
            small.wait_for_phase(name)
            starts.append(time.monotonic() - asked)
            small.create(f"{name}-waits", "2", annotations=terms(alpha=1))
            time.sleep(3)
            assert time.time() - began < 600
        made = {pod["metadata"]["name"]: seconds(pod) for pod in (future.result() for future in created)}
        made |= {
            pod["metadata"]["name"]: seconds(pod) for pod in small.all() if "waits" in pod["metadata"]["name"]
        }
        wait_for(lambda: len(listed("/api/v1/events?fieldSelector=reason=Waiting")) >= len(made), every=3)
        told = listed("/api/v1/events?fieldSelector=reason=Waiting")
        delays = [seconds(it) - made.get(it["involvedObject"]["name"], seconds(it)) for it in told]
        wait_for(lambda: count("/api/v1/namespaces/kube-system/pods") > 900, "placeholders", every=1)
        shown = sorted(seconds(pod) - began for pod in listed("/api/v1/namespaces/kube-system/pods"))
    print(
        f"created in {max(made.values()) - began:.0f} s; the latest Event after {max(delays):.0f} s;"
        f" the other team's slowest start took {max(starts):.1f} s;"
        f" placeholders from {shown[0]:.0f} s, 900 by {shown[900]:.0f} s"
    )
    assert max(delays) <= 15 and max(starts) < 5 and shown[0] < 60
