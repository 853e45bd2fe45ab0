"""The image and the chart as users get them: built by buildah, installed by Helm, run by a real kubelet."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from allocator.compiled import processors
from deploy.render import CHART, NAMESPACE
from tests.support.cluster import wait_for
from tests.support.kubelet import API_SERVICE, RealNode, busybox_pod, private_network, why_no_kubelet
from tests.support.kubelet_helm import CALL_ENDPOINTS, create_restricted_namespace, helm, installed, must_helm
from tests.support.kubelet_images import write_image
from tests.support.kubelet_product_image import REPOSITORY, TAG, build_product_image
from trace_replay import scenario
from trace_replay.clusters.binaries import KUBERNETES_VERSION, program
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.replay.kind import ChartSite
from trace_replay.clusters.replay.live import LiveCluster
from trace_replay.contenders import Contender

pytestmark = [pytest.mark.kubelet, pytest.mark.slow, pytest.mark.timeout(2400)]

# Two replicas leave 1600m of the node.
VALUES = [
    f"--set=image.repository={REPOSITORY},image.tag={TAG},image.pullPolicy=Never",
    "--set=kubeScheduler.image.pullPolicy=Never,resources.requests.cpu=100m",
    "--wait",
]
OURS = {"schedulerName": "cpushare", "restartPolicy": "Always"}
COUNT_COMPILING = """
import numba
from allocator import solvers
from scheduler.control import planning
from scheduler.policy import warming
with numba.core.event.install_recorder("numba:compile") as compiled:
    solvers.warm_up(), warming.warm_up(), planning.warm_up("hybrid")
print(numba.config.CPU_NAME, len(compiled.buffer))
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    if reason := why_no_kubelet():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("image")
    # The archive of an earlier build saves minutes when only the chart has changed.
    product = os.environ.get("CPUSHARE_TEST_IMAGE") or build_product_image(folder)
    # Upstream's image is this one program too.
    upstream = f"registry.k8s.io/kube-scheduler:v{KUBERNETES_VERSION}"
    programs = {"usr/local/bin/kube-scheduler": program("kube-scheduler")}
    yield [Path(product).absolute(), write_image(folder / "scheduler.tar", upstream, programs, [])]
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def node(images):
    flags = [*CALL_ENDPOINTS, "--kubelet-preferred-address-types=InternalIP"]
    with private_network(), ControlPlane(api_server_flags=flags) as plane:
        # In place of kube-proxy, for the one Service that pods call.
        host, port = plane.url.removeprefix("https://").split(":")
        relay = ["busybox", "nc", "-ll", "-p", "443", "-e", "busybox", "nc", host, port]
        plane.processes.start(f"relay-{API_SERVICE}", relay)
        create_restricted_namespace(plane)
        with RealNode(plane, millicores=2000, images=images) as node:
            yield node


def replicas(plane, stopping=False):
    path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component=scheduler"
    found = plane.request("GET", path)["items"]
    return {
        pod["metadata"]["name"]: pod
        for pod in found
        if stopping or "deletionTimestamp" not in pod["metadata"]
    }


def leader(plane):
    """The pod that holds both Leases, if one does."""
    leases = plane.request("GET", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")["items"]
    holders = [lease["spec"].get("holderIdentity", "").split("_")[0] for lease in leases]
    return len(holders) == 2 and holders[0] == holders[1] and holders[0]


def in_cpushare(plane, pod, script):
    return plane.kubectl("exec", "--namespace", NAMESPACE, pod, "--", "sh", "-c", script)


def process_of(node, pod):
    """The pod's cpushare, among the node's processes."""
    inside = psutil.Process(node.pid).children(recursive=True)
    serving = (process for process in inside if "serve" in process.cmdline())
    return next(process for process in serving if process.environ()["POD_NAME"] == pod)


@contextmanager
def timed(what):
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.1f} s")


def arrive(pods, name):
    """Two of these crowd the node. Returns whether the webhook gated it."""
    gates = pods.submit(busybox_pod(name, "1200m", **OURS))["spec"].get("schedulingGates")
    pods.wait_for_phase(name)
    return bool(gates)


def wait_for_shrink(pods):
    wait_for(lambda: pods.share("a") < 1200, "the first pod to give way")


@pytest.fixture
def installed_on(node):
    with timed("from helm install to a leader"):
        must_helm(node.plane, "install", *VALUES)
        wait_for(lambda: leader(node.plane), "a leader")
    yield node.plane
    helm(node.plane, "uninstall", "--no-hooks")
    wait_for(lambda: not replicas(node.plane, stopping=True), "the replicas to go")
    node.plane.kubectl("delete", "leases", "--all", "--namespace", NAMESPACE)


def test_the_image_starts_unprivileged_with_no_compiling_and_schedules_pods(installed_on, pods):
    plane = installed_on
    assert arrive(pods, "a") and pods.share("a") == 1200
    assert arrive(pods, "b")
    wait_for_shrink(pods)
    first = leader(plane)
    assert in_cpushare(plane, first, "id -u; grep -c ' / overlay ro,' /proc/mounts") == "65532\n1\n"
    assert "leading" in plane.kubectl("logs", "--namespace", NAMESPACE, first)
    assert in_cpushare(plane, first, f"python -c '{COUNT_COMPILING}'") == f"{processors.best_level()} 0\n"
    for pod in replicas(plane).values():
        statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
        assert [shown["restartCount"] for shown in statuses] == [0, 0]
    explain = [sys.executable, "-m", "cpushare", "explain", "pod/a", f"--kubeconfig={plane.kubeconfig}"]
    assert "1200m" in subprocess.check_output([*explain, f"--namespace={pods.namespace}"], text=True)


def test_scheduling_resumes_after_the_leader_is_deleted_or_hangs(node, installed_on, pods):
    plane, first = installed_on, leader(installed_on)
    with timed("from deleting the leader to the next"):
        plane.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods/{first}")
        second = wait_for(lambda: (name := leader(plane)) != first and name, "the standby to lead")
    arrive(pods, "a")
    plane.kubectl("rollout", "status", "--namespace", NAMESPACE, "deployment/cpushare")
    with timed("from the leader's cpushare hanging to the next pod running"):
        process_of(node, second).suspend()
        arrive(pods, "b")


def test_an_upgrade_replaces_the_replicas_and_a_bad_one_stops_nothing(installed_on, pods):
    plane, old = installed_on, set(replicas(installed_on))
    arrive(pods, "a")
    must_helm(plane, "upgrade", *VALUES, "--set=config.pods.defaults.alpha=0.5")
    assert old.isdisjoint(replicas(plane))

    must_helm(plane, "upgrade", *VALUES, "--wait=false", "--set=config.pods.defaults.alfa=0.5")
    wait_for(lambda: "unknown key `alfa`" in str(replicas(plane)), "a replica to name the key")
    arrive(pods, "b")
    wait_for_shrink(pods)


def test_uninstalling_names_the_pods_that_stay_shrunken(installed_on, pods):
    for name in "ab":
        arrive(pods, name)
    uninstall = helm(installed_on, "uninstall")
    print(uninstall.stdout)
    assert uninstall.returncode and f"{pods.namespace}/" in uninstall.stdout


def test_uninstalling_gives_requests_back_and_leaves_only_the_seal(installed_on, pods):
    for name in "ab":
        arrive(pods, name)
    wait_for_shrink(pods)
    installed_on.kubectl("scale", "--namespace", NAMESPACE, "deployment/cpushare", "--replicas=0")
    wait_for(lambda: not replicas(installed_on, stopping=True), "the replicas to go")
    pods.delete("b")
    assert pods.share("a") < 1200
    must_helm(installed_on, "uninstall")
    pods.wait_for_share("a", 1200)
    assert pods.get("a")["status"]["containerStatuses"][0]["restartCount"] == 0
    wait_for(lambda: installed(installed_on) == {"secret/cpushare-seal"}, lambda: installed(installed_on))


def test_a_dry_run_reports_on_the_pods_of_other_schedulers(node, pods):
    pods.submit(busybox_pod("theirs", "1"))
    must_helm(node.plane, "install", *VALUES, "--set=dryRun=true")
    (name,) = replicas(node.plane)
    metrics = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}:9090/proxy/metrics"
    wait_for(
        lambda: 'requested_cpu_cores{node="real"} 1.1' in node.plane.request("GET", metrics), "the report"
    )
    print(node.plane.kubectl("logs", "--namespace", NAMESPACE, name))
    must_helm(node.plane, "uninstall")


def test_a_replay_runs_on_the_chart_as_it_does_on_kind(node):
    values = {
        "image": {"repository": REPOSITORY, "tag": TAG, "pullPolicy": "Never"},
        "kubeScheduler": {"image": {"pullPolicy": "Never"}},
    }
    cluster = LiveCluster(ChartSite(node.plane.kubeconfig, CHART, values), image=None)
    run = cluster.replay(scenario.build(None, max_pods=60, load=1.4), Contender("fair-overcommit:0.5"))
    assert np.isfinite(run.ended).all() and run.resizes == len(run.ended) and run.capacity_violations == 0
    must_helm(node.plane, "uninstall")
