"""No step of cpushare's own life harms a user's pod, on workers that it has filled."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from deploy.render import NAMESPACE
from scheduler.kube.quantities import millicores
from tests.support.cluster import Pods, condition, wait_for
from tests.support.kind import (
    RELEASE,
    RELEASED_IMAGE,
    KindPlane,
    build_released_image,
    scrape_the_service,
    unpack_release,
)
from tests.support.kubelet_helm import create_restricted_namespace, helm, installed, must_helm
from tests.support.rollout import label_crowd_and_remove_the_label
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.clusters.replay.kind import REPOSITORY, kind_cluster

pytestmark = [pytest.mark.kind, pytest.mark.timeout(1200)]

HERE = f"/api/v1/namespaces/{NAMESPACE}"
PODS_A_WORKER = 3


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def cluster(engine, image, release):
    build_released_image(engine, image, release)
    with kind_cluster(workers=2, cpushare_image=image) as cluster:
        cluster.load(RELEASED_IMAGE)
        create_restricted_namespace(KindPlane(cluster.kubeconfig))
        yield cluster


class Life:
    """A release of the chart, and users' pods that ask for more than each worker has."""

    def __init__(self, cluster):
        self.cluster, self.plane = cluster, KindPlane(cluster.kubeconfig)
        nodes = self.plane.request("GET", "/api/v1/nodes")["items"]
        workers = [node for node in nodes if "worker" in node["metadata"]["name"]]
        self.workers = [node["metadata"]["name"] for node in workers]
        cpu = millicores(workers[0]["status"]["allocatable"]["cpu"])
        # A replica is larger than a crowded node's headroom, and two fit beside the pods' floors.
        self.request, self.replica_request = cpu * 2 // 5, cpu // 6
        self.pods, self.running = Pods(self.plane), {}

    def values(self, replicas, *more, tag=None):
        image = f"image.repository={REPOSITORY},image.tag={tag or self.cluster.name},image.pullPolicy=Never"
        size = f"replicas={replicas},resources.requests.cpu={self.replica_request}m"
        return [f"--set={value}" for value in (image, size, *more)]

    def submit(self, name, cpu, **spec):
        """A pod of the lowest priority, which any preemption would take."""
        container = {
            "name": "main",
            "image": f"{REPOSITORY}:{self.cluster.name}",
            "command": ["sleep", "infinity"],
            "resources": {"requests": {"cpu": f"{cpu}m"}},
        }
        usual = {
            "schedulerName": "cpushare",
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": 0,
        }
        return self.pods.submit(
            {"metadata": {"name": name}, "spec": usual | spec | {"containers": [container]}}
        )

    def crowd(self):
        for node in self.workers:
            for index in range(PODS_A_WORKER):
                self.submit(f"{node}-{index}", self.request, nodeSelector={"kubernetes.io/hostname": node})
        for pod in self.pods.all():
            self.pods.wait_for_phase(pod["metadata"]["name"])
        self.running = self.containers()
        assert len(self.shrunken()) >= len(self.workers)

    def containers(self):
        """What an eviction or a restart would change."""
        return {
            pod["metadata"]["uid"]: [
                pod["metadata"].get("deletionTimestamp"),
                *([shown["containerID"], shown["restartCount"], shown["state"]] for shown in statuses),
            ]
            for pod in self.pods.all()
            if (statuses := pod["status"].get("containerStatuses"))
        }

    def shrunken(self):
        names = (pod["metadata"]["name"] for pod in self.pods.all() if pod["metadata"]["uid"] in self.running)
        return {name for name in names if self.pods.share(name) < self.request}

    def replicas(self):
        path = f"{HERE}/pods?labelSelector=app.kubernetes.io/component=scheduler"
        return {pod["metadata"]["name"]: pod for pod in self.plane.request("GET", path)["items"]}

    def leader(self):
        """The pod that holds both Leases, if one does."""
        leases = self.plane.request("GET", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")[
            "items"
        ]
        holders = [lease["spec"].get("holderIdentity", "").split("_")[0] for lease in leases]
        return len(holders) == 2 and holders[0] == holders[1] and holders[0]

    def describe(self):
        return "".join(
            self.plane.kubectl("get", *what)
            for what in (["pods", "-A", "-owide"], ["events", "-n", NAMESPACE])
        )

    @contextmanager
    def step(self, what, count, *, replaces=False):
        """It must end with `count` ready replicas, a leader among them, and the users' pods as they were."""
        old, began = set(self.replicas()), time.monotonic()
        yield

        def finished():
            found = self.replicas()
            ready = [
                pod
                for pod in found.values()
                if condition(pod, "Ready").get("status") == "True"
                and "deletionTimestamp" not in pod["metadata"]
            ]
            fresh = not replaces or old.isdisjoint(found)
            return len(ready) == len(found) == count and fresh and (not count or self.leader() in found)

        wait_for(finished, lambda: f"{what}:\n{self.describe()}", seconds=90, every=0.3)
        print(f"{what}: {time.monotonic() - began:.0f} s")
        assert self.containers() == self.running, what

    def schedules(self):
        gates = self.submit("probe", 10)["spec"].get("schedulingGates")

        def why():
            events = self.plane.kubectl("events", "--namespace", self.pods.namespace, "--for=pod/probe")
            leases = self.plane.kubectl("get", "leases", "--namespace", NAMESPACE)
            logs = ("logs", "--namespace", NAMESPACE, "--container=cpushare", "--tail=30", "--ignore-errors")
            said = "".join(self.plane.kubectl(*logs, name) for name in self.replicas())
            return f"the probe to be bound:\n{events}\n{leases}\n{self.describe()}\n{said}"

        wait_for(lambda: self.pods.get("probe")["spec"].get("nodeName"), why)
        self.pods.delete("probe")
        return bool(gates)

    def signal(self, pod, name):
        """The pod's cpushare, from its node."""
        script = f"""for p in $(pgrep -f "cpushare serve"); do
            ! grep -qz ^POD_NAME={pod} /proc/$p/environ || kill -{name} $p
        done"""
        node = self.replicas()[pod]["spec"]["nodeName"]
        subprocess.run([self.cluster.engine.name, "exec", node, "sh", "-c", script], check=True)


@pytest.fixture
def life(cluster):
    life = Life(cluster)
    yield life
    helm(life.plane, "uninstall", "--no-hooks")
    life.plane.kubectl("delete", "pods,jobs,leases", "--all", "--namespace", NAMESPACE, "--grace-period=1")
    life.plane.kubectl("uncordon", *life.workers)
    life.pods.delete_all()


@pytest.mark.parametrize("count", [1, 2])
def test_the_same_containers_run_after_every_step(life, release, count):
    plane = life.plane
    with life.step("install the release", count):
        must_helm(plane, "install", *life.values(count, tag=RELEASE), chart=release / "deploy/chart")
    life.crowd()
    with life.step("upgrade from the release", count, replaces=True):
        must_helm(plane, "upgrade", "--reset-then-reuse-values", *life.values(count))
    assert life.schedules()
    with life.step("change the config", count, replaces=True):
        must_helm(plane, "upgrade", *life.values(count, "config.eventsPerSecond=7"))
    with life.step("roll back", count, replaces=True):
        must_helm(plane, "rollback")
    with life.step("delete the leader", count):
        plane.request("DELETE", f"{HERE}/pods/{life.leader()}")
    node = life.replicas()[life.leader()]["spec"]["nodeName"]
    with life.step("evict the leader from a cordoned node", count):
        ours = "--pod-selector=app.kubernetes.io/name=cpushare"
        plane.kubectl("drain", node, ours, "--delete-emptydir-data", "--timeout=90s")
    assert node not in [pod["spec"]["nodeName"] for pod in life.replicas().values()]
    plane.kubectl("uncordon", node)
    with life.step(f"change to {3 - count} replicas", 3 - count):
        must_helm(plane, "upgrade", *life.values(3 - count))
    assert life.schedules()

    before = life.shrunken()
    with life.step("uninstall", 0):
        life.submit("waits", 10, nodeSelector={"no": "node"})
        uninstall = helm(plane, "uninstall")
    print(uninstall.stdout)
    left = life.shrunken()
    assert left and left < before and uninstall.returncode
    assert set(re.findall(rf"{life.pods.namespace}/([\w-]+)", uninstall.stdout)) == left | {"waits"}
    assert f"Requests restored: {len(before - left)}." in uninstall.stdout

    for node in life.workers:
        life.pods.delete(min((name for name in left if name.startswith(f"{node}-")), default=f"{node}-0"))
    left, life.running = life.shrunken(), life.containers()
    restore = [sys.executable, "-m", "cpushare", "restore", "--force", f"--namespace={NAMESPACE}"]
    report = subprocess.check_output([*restore, f"--kubeconfig={plane.kubeconfig}"], text=True)
    assert f"Requests restored: {len(left)}." in report
    assert not life.shrunken() and life.containers() == life.running


def test_a_namespace_is_labelled_and_crowded_and_without_the_label_gets_its_requests_back(life):
    with life.step("install", 2):
        must_helm(life.plane, "install", *life.values(2))
    # The API server must have learnt of the caBundle, and of the Service's endpoints.
    wait_for(life.schedules, "the webhook", every=0.5)
    label_crowd_and_remove_the_label(life.pods, life.workers[0], f"{REPOSITORY}:{life.cluster.name}")


def test_a_lone_replica_that_fits_nowhere_waits_and_an_alert_follows(life):
    for node in life.workers:
        life.submit(node, life.request * 9 // 4, schedulerName="default-scheduler", nodeName=node)
        life.pods.wait_for_phase(node)
    life.running = life.containers()
    must_helm(life.plane, "install", *life.values(1))
    with Processes() as processes:
        query = scrape_the_service(processes, life.plane)
        # It is pending here. test_alerts.py shows that it then fires.
        wait_for(lambda: query('ALERTS{alertname="CpushareNoLeader"} and on () up == 0'), "the alert")
        (replica,) = life.replicas().values()
        assert "preemptionPolicy=Never" in condition(replica, "PodScheduled")["message"]
        assert life.containers() == life.running
        with life.step("start when there is room", 1):
            life.pods.delete(life.workers[0])
            life.running = life.containers()
        wait_for(lambda: not query('ALERTS{alertname="CpushareNoLeader"}'), "the alert to end")

    life.submit("waits", 10, nodeSelector={"no": "node"})
    uninstall = must_helm(life.plane, "uninstall")
    assert f"{life.pods.namespace}/waits" in uninstall
    wait_for(lambda: installed(life.plane) == {"secret/cpushare-seal"}, lambda: installed(life.plane))


def test_scheduling_outlasts_a_wider_upgrade_a_hung_leader_and_a_bad_config_until_a_dry_run(life, release):
    with life.step("install the release", 1):
        must_helm(life.plane, "install", *life.values(1, tag=RELEASE), chart=release / "deploy/chart")
    life.crowd()
    with life.step("upgrade from the release to two replicas", 2, replaces=True):
        must_helm(life.plane, "upgrade", "--reuse-values", *life.values(2))
    life.signal(life.leader(), "STOP")
    began = time.monotonic()
    life.schedules()
    print(f"from a hung leader to the next binding: {time.monotonic() - began:.0f} s")
    life.plane.kubectl("rollout", "status", "--namespace", NAMESPACE, "deployment/cpushare")

    must_helm(life.plane, "upgrade", *life.values(2, "config.pods.defaults.alfa=0.5"))
    wait_for(lambda: "unknown key `alfa`" in str(life.replicas()), "a replica to name the key", every=0.5)
    life.schedules()
    survivor = wait_for(life.leader, life.describe)
    # Any change to a pod makes its kubelet refresh its volumes at once.
    life.plane.kubectl("annotate", "pod", "--namespace", NAMESPACE, survivor, "about-to=crash")
    life.signal(survivor, "KILL")
    life.schedules()

    must_helm(life.plane, "upgrade", "--no-hooks", *life.values(1, "dryRun=true"))

    def reports():
        replicas = life.replicas()
        ready = len(replicas) == 1 and condition(*replicas.values(), "Ready").get("status") == "True"
        return ready and "Dry run" in life.plane.kubectl("logs", "--namespace", NAMESPACE, *replicas)

    wait_for(reports, life.describe, every=0.5)
    assert life.containers() == life.running
