"""cpushare, under the chart's rights, dividing a real node among real containers."""

import os
import random
import re
import time
from collections import Counter

import pytest

from tests.support.cluster import audited, start_cpushare, wait_for
from tests.support.kubelet import busybox_pod

pytestmark = pytest.mark.kubelet

OURS = {"schedulerName": "cpushare"}
SIZES = ("100m", "150m", "200m", "300m")
THEIR_CPU = 20  # less than any floor of ours
LIVE = "status.phase!=Succeeded,status.phase!=Failed"


@pytest.fixture(scope="module", autouse=True)
def cpushare(node):
    return start_cpushare(node.plane)


def restarts(pods):
    return sum(shown["restartCount"] for pod in pods for shown in pod["status"].get("containerStatuses", ()))


def is_theirs(number):
    return number % 10 == 5


def is_a_race(violation, node):
    """Two schedulers can hand out one room twice: their binding went over, or ours by one pod of theirs."""
    held, arrival = re.match(r"\w+ holds cpu (\d+) .* after \S+/(?:arrival-(\d+))?", violation).groups()
    return (arrival and is_theirs(int(arrival))) or int(held) - node.millicores <= THEIR_CPU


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


def test_200_arrivals_on_a_full_node_cause_no_restart_and_no_outofcpu_of_our_making(node, pods, cpushare):
    residents = [f"resident-{number}" for number in range(2)]
    for name in residents:
        pods.submit(busybox_pod(name, "1", restartPolicy="Always", **OURS))
    for name in residents:
        pods.wait_for_share(name, 1000)

    def unfinished():
        return pods.plane.request("GET", f"{pods.path}?fieldSelector={LIVE}")["items"]

    chance, started = random.Random(0), time.monotonic()
    with audited(node.plane) as auditor:
        for number in range(200):
            cpu, scheduler = (
                (f"{THEIR_CPU}m", "default-scheduler")
                if is_theirs(number)
                else (chance.choice(SIZES), "cpushare")
            )
            script = f"sleep {chance.uniform(0, 1):.2f}"
            pods.submit(busybox_pod(f"arrival-{number}", cpu, script, schedulerName=scheduler))
            time.sleep(chance.expovariate(7))
        wait_for(lambda: len(unfinished()) <= len(residents), "the arrivals to end", seconds=400, every=0.5)
        seconds = time.monotonic() - started
        for name in residents:
            pods.wait_for_share(name, 1000)
        races, refused = list(auditor.violations), dict(auditor.refused)
        print(f"races with the default scheduler: {races}; refused by the kubelet: {refused}")
        assert all(is_a_race(violation, node) for violation in races), cpushare.serve.last_lines()
        assert len(refused) <= len(races)
        auditor.violations.clear()
        auditor.refused.clear()

    everyone = pods.all()
    resizes = {pod["metadata"]["name"]: pod["metadata"]["generation"] - 1 for pod in everyone}
    print(f"200 arrivals in {seconds:.0f} s; residents resized {[resizes[name] for name in residents]} times")
    phases = Counter(pod["status"]["phase"] for pod in everyone)
    assert phases == Counter(Succeeded=200 - len(refused), Failed=len(refused), Running=2)
    assert restarts(everyone) == 0
    assert all(
        resizes[pod["metadata"]["name"]] == 0
        for pod in everyone
        if pod["spec"]["schedulerName"] != "cpushare"
    )
