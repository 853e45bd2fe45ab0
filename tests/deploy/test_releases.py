"""Install, upgrade and uninstall on a real API server. No container runs: the tests run their commands."""

import asyncio
import base64
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import urllib3
import yaml

from allocator.errors import UserError
from deploy.render import DEPLOY, GUARD, NAMESPACE, render
from scheduler.cluster.quota_guard import QuotaGuard
from scheduler.commands.restore import restore
from scheduler.endpoints.http import Address, json_app, listening, server_tls
from scheduler.kube import Client
from scheduler.kube.certificate import OwnCertificate
from scheduler.metrics import Metrics
from scheduler.support.tasks import race
from tests.support.builders import SEAL, a_webhook
from tests.support.cluster import Pods, a_pod, virtual_nodes, wait_for
from tests.support.kubelet_helm import (
    CALL_ENDPOINTS,
    create_restricted_namespace,
    helm,
    installed,
    mounted_file,
    must_helm,
)
from tests.support.rollout import change_namespace
from tests.support.scheduler_rig import is_gated
from trace_replay.clusters.binaries import KUBERNETES_VERSION, program
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica

HERE = f"/api/v1/namespaces/{NAMESPACE}"
DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/cpushare"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
SEAL_SECRET = f"{HERE}/secrets/cpushare-seal"
WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/cpushare"
KEPT = {"secret/cpushare-seal"}


@pytest.fixture
def plane(request):
    flags = getattr(request, "param", CALL_ENDPOINTS)
    with ControlPlane(controller_manager=False, default_scheduler=False, api_server_flags=flags) as plane:
        create_restricted_namespace(plane)
        yield plane


def admit(plane, workload):
    """Raises unless the API server would take the workload's pods."""
    template = workload["spec"]["template"]
    template["metadata"]["name"] = "trial"
    plane.request("POST", f"{HERE}/pods?dryRun=All", template)


def authorities(plane):
    return {entry["clientConfig"].get("caBundle") for entry in plane.request("GET", WEBHOOK)["webhooks"]}


def start_as_configured(plane):
    """A replica with the release's ServiceAccount and configuration, which makes its own certificate."""
    deployment = plane.request("GET", DEPLOYMENT)
    config = yaml.safe_load(mounted_file(deployment, "cpushare.yaml"))
    args = deployment["spec"]["template"]["spec"]["initContainers"][0]["args"]
    kubeconfig = plane.service_account_kubeconfig(NAMESPACE, "cpushare")
    flags = [flag for flag in args if flag == "--webhook-self-signed"]
    replica = Replica(plane.processes, kubeconfig, namespace=NAMESPACE, config=config, flags=flags)
    replica.wait_until_leading()
    return replica


def replace_as_a_sync_may(plane, port):
    """Put the rendered objects in place of the stored ones, with a Service that leads to a local port."""
    rendered = {item["kind"]: item for item in render() if "helm.sh/hook" not in str(item["metadata"])}
    for entry in rendered["MutatingWebhookConfiguration"]["webhooks"]:
        entry["clientConfig"]["service"]["port"] = port
    rendered["Service"]["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    for kind in ("Service", "Secret", "MutatingWebhookConfiguration"):
        plane.kubectl("replace", "--filename=-", stdin=yaml.safe_dump(rendered[kind]))


def with_the_restore_job(plane, *arguments):
    """Run helm, and its hook's command under the hook's ServiceAccount. Returns how each ended."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(helm, plane, *arguments, "--timeout=120s")
        jobs = wait_for(lambda: plane.request("GET", JOBS)["items"] or running.done(), "the Job")
        assert not running.done(), running.result().stdout
        admit(plane, jobs[0])
        spec = jobs[0]["spec"]["template"]["spec"]
        kubeconfig = plane.service_account_kubeconfig(NAMESPACE, spec["serviceAccountName"])
        command = [sys.executable, "-m", "cpushare", *spec["containers"][0]["args"]]
        job = subprocess.run(command, env=os.environ | {"KUBECONFIG": str(kubeconfig)})
        kinds = ("FailureTarget", "Failed") if job.returncode else ("SuccessCriteriaMet", "Complete")
        now = jobs[0]["metadata"]["creationTimestamp"]
        status = {"startTime": now, "conditions": [{"type": kind, "status": "True"} for kind in kinds]}
        if not job.returncode:
            status["completionTime"] = now
        plane.request("PATCH", f"{JOBS}/cpushare-restore/status", {"status": status})
        return running.result(), job


def test_a_release_is_installed_upgraded_and_uninstalled_and_its_pods_get_their_requests_back(plane):
    must_helm(plane, "install")
    first = plane.request("GET", DEPLOYMENT)
    admit(plane, first)
    with virtual_nodes(plane, 1, millicores=4000):
        plane.request("PATCH", "/api/v1/nodes/node-0", {"spec": {"taints": None}})
        replica, pods = start_as_configured(plane), Pods(plane)
        for name in ("stays", "leaves"):
            pods.create(name, "3")
            pods.wait_for_phase(name)
        wait_for(lambda: pods.share("stays") < 3000, "a shrink")

        seal = plane.request("GET", SEAL_SECRET)["data"]
        before = authorities(plane)
        must_helm(plane, "upgrade", "--set=config.pods.defaults.alpha=0.5")
        restarts = (
            plane.request("GET", DEPLOYMENT)["metadata"]["generation"] > first["metadata"]["generation"]
        )
        assert restarts and authorities(plane) == before != {None}
        assert plane.request("GET", SEAL_SECRET)["data"] == seal
        trust = {
            "ca_cert_data": base64.b64decode(*before).decode(),
            "server_hostname": f"cpushare.{NAMESPACE}.svc",
        }
        with urllib3.PoolManager(**trust) as http:
            assert http.request("POST", f"{replica.webhook_url}/gate", json={}).status == 400
        plane.request("PATCH", SEAL_SECRET, {"data": {"key": None}})
        wait_for(lambda: plane.request("GET", SEAL_SECRET)["data"] == seal, "the key to be put back", 30)

        replica.stop()
        pods.delete("leaves")
        pods.create("gated", "1", schedulingGates=[{"name": "cpushare.io/queue"}])
        uninstall, job = with_the_restore_job(plane, "uninstall")
        assert (uninstall.returncode, job.returncode) == (0, 0), uninstall.stdout
        pods.wait_for_share("stays", 3000)
        assert not pods.get("gated")["spec"].get("schedulingGates")
    wait_for(lambda: installed(plane) == KEPT, lambda: installed(plane))
    must_helm(plane, "install")
    assert plane.request("GET", SEAL_SECRET)["data"] == seal


@pytest.mark.parametrize("plane", [[]], indirect=True, ids=[""])  # so that it follows an ExternalName
async def test_two_replicas_agree_on_a_certificate_that_helm_can_change_and_no_sync_loses(
    plane, tmp_path_factory
):
    def change_and_replace():
        wait_for(lambda: None not in authorities(plane))
        wait_for(lambda: "cpushare-certificate" not in str(plane.request("GET", WEBHOOK)))
        before, kept = authorities(plane), plane.request("GET", SEAL_SECRET)["data"]
        must_helm(plane, "upgrade", "--set=webhook.certificate=external,webhook.caBundle=theirs")
        assert authorities(plane) == {base64.b64encode(b"theirs").decode()}
        must_helm(plane, "rollback")
        wait_for(lambda: authorities(plane) == before, lambda: authorities(plane))

        replace_as_a_sync_may(plane, address.port)
        wait_for(lambda: authorities(plane) == before, lambda: authorities(plane), 30)
        assert plane.request("GET", SEAL_SECRET)["data"] == kept
        pods, probe = Pods(plane), a_pod("probe", "1", scheduler="default-scheduler")
        change_namespace(pods, "true")
        wait_for(lambda: is_gated(plane.request("POST", f"{pods.path}?dryRun=All", probe)), "the webhook", 30)

    must_helm(plane, "install")
    address = Address("127.0.0.1", plane.processes.free_port())
    async with Client(plane.service_account_kubeconfig(NAMESPACE, "cpushare")) as client:
        one, two = (OwnCertificate(client, NAMESPACE, tmp_path_factory.mktemp("replica")) for _ in range(2))
        assert len(set(await asyncio.gather(one.take_up(), two.take_up()))) == 1
        app = json_app(a_webhook(QuotaGuard(client, SEAL), client=client).verbs, Metrics())
        async with listening("webhook", app, address, server_tls(two.file, two.file)):
            await race(asyncio.to_thread(change_and_replace), one.keep_trusted(), two.keep_trusted())


def test_the_api_server_queues_the_leases_apart_from_cpushares_other_requests(plane):
    must_helm(plane, "install")
    path = f"{HERE}/serviceaccounts/cpushare/token"
    token = plane.request("POST", path, {"spec": {}})["status"]["token"]
    levels = plane.request("GET", "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")[
        "items"
    ]
    names = {level["metadata"]["uid"]: level["metadata"]["name"] for level in levels}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
    paths = f"{leases}/cpushare", f"{leases}/cpushare-scheduler", "/api/v1/pods"

    def levels_met():
        with urllib3.PoolManager(ca_certs=str(plane.tls.certificate)) as http:
            ask = partial(http.request, "GET", headers={"Authorization": f"Bearer {token}"})
            return [
                names[ask(plane.url + path).headers["X-Kubernetes-PF-PriorityLevel-UID"]] for path in paths
            ]

    wait_for(lambda: levels_met() == ["leader-election", "leader-election", "workload-high"], levels_met, 30)


def test_only_an_upgrade_from_the_first_release_replaces_all_replicas_and_removes_its_class(plane):
    def upgrade():
        must_helm(plane, "upgrade")
        unavailable = plane.request("GET", DEPLOYMENT)["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"]
        return unavailable, "/cpushare\n" in plane.kubectl("get", "priorityclasses", "--output=name")

    must_helm(plane, "install")
    plane.kubectl("create", "priorityclass", "cpushare", "--value=5")
    assert upgrade() == (1, True)
    plane.kubectl("label", "priorityclass", "cpushare", "app.kubernetes.io/name=cpushare")
    as_released = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": None}}
    plane.request("PATCH", DEPLOYMENT, {"spec": {"template": {"metadata": as_released}}})
    assert upgrade() == ("100%", False)


def test_a_change_to_dry_run_restores_too(plane):
    must_helm(plane, "install", "--set=dryRun=true")
    admit(plane, plane.request("GET", DEPLOYMENT))
    must_helm(plane, "upgrade", "--set=dryRun=false")
    upgrade, job = with_the_restore_job(plane, "upgrade", "--set=dryRun=true")
    assert (upgrade.returncode, job.returncode) == (0, 0), upgrade.stdout
    assert f"configmap/{GUARD}" not in installed(plane), "it would be in the way of a rollback"
    must_helm(plane, "uninstall", "--timeout=60s")

    def first_wave(*values):
        """As Argo CD syncs it, before all else."""
        for found in render(*values):
            if found["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-wave") == "-1":
                plane.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(found))

    first_wave("--set=dryRun=true")
    first_wave()
    with pytest.raises(UserError, match=f"(?s){GUARD}.*immutable"):
        first_wave("--set=dryRun=true")
    first_wave("--set=dryRun=true,restore.inDryRun=true")


async def test_restore_waits_for_roles_that_come_after_its_job(plane):
    hooks = [found for found in render() if "helm.sh/hook" in str(found["metadata"])]
    account, *roles = (
        found for found in hooks if found["kind"] == "ServiceAccount" or "Role" in found["kind"]
    )
    plane.apply(account)
    run = partial(restore, plane.service_account_kubeconfig(NAMESPACE, "cpushare-restore"), None, NAMESPACE)
    with pytest.raises(UserError, match="forbidden"):
        await run(0, True, False)
    waiting = asyncio.create_task(run(30, True, False))
    for half in (roles[:2], roles[2:]):
        assert not (await asyncio.wait([waiting], timeout=0.6))[0]
        plane.apply(*half)
    assert (await waiting).complete


def test_the_plain_manifests_install_twice_and_uninstall(plane):
    path = f"{program('kubectl').parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "KUBECONFIG": plane.kubeconfig, "HOME": plane.directory}
    install = [DEPLOY / "manifests/install.sh", "localhost:5000/cpushare:1"]
    subprocess.run(install, env=environment, check=True)
    subprocess.run(install, env=environment, check=True)
    assert plane.request("GET", WEBHOOK)["metadata"]["annotations"]["cpushare.io/inject-ca"] == "true"
    deployment = plane.request("GET", DEPLOYMENT)
    admit(plane, deployment)
    spec = deployment["spec"]["template"]["spec"]
    images = [container["image"] for container in spec["initContainers"] + spec["containers"]]
    assert images == [install[1], f"registry.k8s.io/kube-scheduler:v{KUBERNETES_VERSION}"]

    plane.kubectl("delete", "--filename", DEPLOY / "manifests/cpushare.yaml")
    assert installed(plane) == KEPT
    for name in ("restore", "dry-run"):
        plane.kubectl("apply", "--dry-run=server", "--filename", DEPLOY / f"manifests/{name}.yaml")
