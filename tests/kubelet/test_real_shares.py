"""cpushare, under the chart's rights, dividing a real node among real containers."""

import os
import random
import time
from collections import Counter

import pytest

from tests.support.cluster import Pods, audited, condition, start_cpushare, wait_for
from tests.support.kubelet import busybox_pod

pytestmark = pytest.mark.kubelet

OURS = {"schedulerName": "cpushare"}
SIZES = ("100m", "150m", "200m", "300m")
THEIR_CPU = "20m"  # the margin is 50m
MOST_AT_ONCE = 18  # their floors and the residents' take at most 1900m, which leaves the headroom
LIVE = "status.phase!=Succeeded,status.phase!=Failed"


@pytest.fixture(scope="module", autouse=True)
def cpushare(node):
    return start_cpushare(node.plane)


def restarts(pods):
    return sum(shown["restartCount"] for pod in pods for shown in pod["status"].get("containerStatuses", ()))


def test_two_busy_pods_use_cpu_in_proportion_to_their_shares(node, pods):
    # A share is a weight, which shows only on a core that both want. So both keep to the same one.
    spin = f"exec taskset -c {min(os.sched_getaffinity(0))} sh -c 'while :; do :; done'"
    made = {}
    for name, weight in (("heavy", "3"), ("light", "1")):
        weighted = {"cpushare.io/weight": weight}
        made[name] = pods.submit(busybox_pod(name, "1600m", spin, weighted, restartPolicy="Always", **OURS))
        pods.wait_for_phase(name)

    def shares():
        return [pods.share(name) for name in made]

    def used():
        return [node.cpu_seconds(pod) for pod in made.values()]

    def measure():
        chosen, before = shares(), used()
        wait_for(lambda: sum(used()) > sum(before) + 2, "two seconds of CPU")
        seconds = [after - first for first, after in zip(before, used(), strict=True)]
        in_kernel = [node.kernel_millicores(pod) for pod in made.values()]
        return in_kernel == pytest.approx(chosen, abs=2) and (chosen, seconds)

    wait_for(lambda: shares()[0] > 2.5 * shares()[1], shares)
    (heavy, light), seconds = wait_for(measure, "steady shares")
    print(f"shares {heavy}m : {light}m = {heavy / light:.2f}, measured {seconds[0] / seconds[1]:.2f}")
    assert 1700 <= heavy + light <= node.millicores
    assert seconds[0] / seconds[1] == pytest.approx(heavy / light, rel=0.1)

    pods.delete("heavy")
    pods.wait_for_share("light", 1600)
    assert node.kernel_millicores(made["light"]) == pytest.approx(1600, abs=2)
    assert restarts(pods.all()) == 0


def test_a_lowered_pod_keeps_its_record_and_comes_back_past_a_full_quota_and_newer_defaults(node, pods):
    def add(kind, spec):
        path = f"/api/v1/namespaces/{pods.namespace}/{kind}"
        node.plane.request("POST", path, {"metadata": {"name": "rule"}, "spec": spec})
        return f"{path}/rule"

    neighbours = Pods(node.plane)
    neighbours.submit(busybox_pod("firm", "1500m", annotations={"cpushare.io/alpha": "1"}, **OURS))
    neighbours.wait_for_phase("firm")
    quota = add("resourcequotas", {"hard": {"cpu": "1"}})
    wait_for(lambda: node.plane.request("GET", quota)["status"].get("used"))
    made = pods.submit(busybox_pod("worker", "1", **OURS))
    assert condition(pods.wait_for_phase("worker"), "cpushare.io/original-cpu")
    add("limitranges", {"limits": [{"type": "Container", "default": {"memory": "1Mi"}}]})
    neighbours.delete_all()
    wait_for(lambda: pods.share("worker") == 1000, "well before the quota's own recount", seconds=60)
    assert node.kernel_millicores(made) == pytest.approx(1000, abs=2) and restarts(pods.all()) == 0
    assert not pods.get("worker")["spec"]["containers"][0]["resources"].get("limits")


def test_200_arrivals_on_a_full_node_cause_no_restart_and_no_outofcpu(node, pods):
    """Within what the margin covers: a crowded node that the default scheduler has used, with floors that
    leave its headroom, and two small pods of that scheduler's at a time."""
    residents = {"resident-0": "1", "resident-1": "1", "crowding": "200m"}
    for name, cpu in residents.items():
        pods.submit(busybox_pod(name, cpu, restartPolicy="Always", **OURS))
        pods.wait_for_phase(name)
    pods.submit(busybox_pod("first-of-theirs", THEIR_CPU, "true"))
    pods.wait_for_phase("first-of-theirs", "Succeeded")
    pods.delete("first-of-theirs")

    def unfinished():
        live = pods.plane.request("GET", f"{pods.path}?fieldSelector={LIVE}")["items"]
        return [pod["spec"]["schedulerName"] for pod in live if pod["metadata"]["name"] not in residents]

    chance, started = random.Random(0), time.monotonic()
    with audited(node.plane):
        for number in range(200):
            wait_for(lambda: len(unfinished()) < MOST_AT_ONCE, "an arrival to end")
            cpu, scheduler = chance.choice(SIZES), "cpushare"
            if number % 10 == 5:
                cpu, scheduler = THEIR_CPU, "default-scheduler"
                wait_for(lambda: unfinished().count("default-scheduler") < 2, "a pod of theirs to end")
            script = f"sleep {chance.uniform(0, 1):.2f}"
            pods.submit(busybox_pod(f"arrival-{number}", cpu, script, schedulerName=scheduler))
            time.sleep(chance.expovariate(7))
        wait_for(lambda: not unfinished(), "the arrivals to end", seconds=400, every=0.5)
        seconds = time.monotonic() - started
        pods.delete("crowding")
        for name in ("resident-0", "resident-1"):
            pods.wait_for_share(name, 1000)

    everyone = pods.all()
    resizes = {pod["metadata"]["name"]: pod["metadata"]["generation"] - 1 for pod in everyone}
    print(f"200 arrivals in {seconds:.0f} s; a resident was resized {resizes['resident-0']} times")
    assert Counter(pod["status"]["phase"] for pod in everyone) == Counter(Succeeded=200, Running=2)
    assert restarts(everyone) == 0
    assert all(
        resizes[pod["metadata"]["name"]] == 0
        for pod in everyone
        if pod["spec"]["schedulerName"] != "cpushare"
    )
