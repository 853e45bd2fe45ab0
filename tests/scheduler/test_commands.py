"""explain, restore, serve --dry-run, what serve refuses at start, and what it reports."""

import asyncio
import hashlib
import json
import math
import re
import signal
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from allocator.clstm.model import SHIPPED
from allocator.errors import UserError
from scheduler import manifests
from scheduler.commands import explain as explaining
from scheduler.commands import restore as restoring
from scheduler.commands.serve import Options
from scheduler.config import Config
from scheduler.endpoints.http import Address
from scheduler.kube import installation
from tests.support.builders import terms
from tests.support.cluster import wait_for
from tests.support.scheduler_proxy import Proxy
from tests.support.scheduler_rig import fill, is_gated, requests_of

ORIGINAL = "cpushare.io/original-cpu"


async def test_explain_shows_bounds_shares_the_price_and_why_a_pod_waits(rig, node, pods):
    async def explain(subject, namespace=None):
        return await explaining.ask(subject, namespace, None, rig.plane.kubeconfig, None)

    fill(pods, "a", "b", "c", annotations=terms(alpha=0.5))
    fill(pods, "theirs", cpu="0", scheduler="default-scheduler")
    pods.create("waiting", "3", annotations=terms(alpha=1))
    wait_for(lambda: rig.metric("cpushare_namespace_waiting_pods") == 1)

    pod = await explain("pod/a", pods.namespace)
    assert (pod.request, pod.floor, pod.ceiling, pod.node) == (2000, 1000, 2000, "node-0")
    assert 1000 <= pod.share < 2000 and pod.price > 0
    assert re.search(r"Waits because: +.*node", explaining.as_text(await explain("pod/waiting")))
    printed = rig.run("explain", "node/node-0").stdout
    assert re.search(r"Requested: +6\n", printed) and re.search(r"/b +2 +1 +2 +1\d*m? ", printed)
    assert "fixed: it belongs to default-scheduler" in printed
    for subject, message in {
        "pod/nobody": "no waiting or running pod",
        "node/x": "no node x",
        "a": "pod/NAME",
    }.items():
        with pytest.raises(UserError, match=message):
            await explain(subject)
    assert urllib3.request("GET", f"{rig.replica.metrics_url}/explain?kind=node&name=node-0").status == 403


async def test_a_node_that_is_empty_or_has_room_is_explained_and_gives_no_nan(rig, pods):
    async def shown(subject):
        answer = await explaining.ask(subject, None, None, rig.plane.kubeconfig, None)
        assert not re.search(r"\b(nan|inf|None)\b", explaining.as_text(answer))
        return json.loads(explaining.as_json(answer))

    rig.nodes(2)
    fill(pods, "alone", cpu="1")
    fill(pods, "bare", cpu="0", scheduler="default-scheduler")
    pods.create("gated", "1", schedulingGates=[{"name": "example.com/other"}])
    wait_for(lambda: rig.metric("cpushare_node_allocated_cpu_cores") == 1)
    wait_for(lambda: rig.run("explain", "pod/gated").returncode == 0)
    nodes = [await shown(f"node/node-{number}") for number in (0, 1)]
    assert sorted((node["allocated"], node["price"]) for node in nodes) == [(0, 0), (1000, 0)]
    alone, bare, gated = [await shown(f"pod/{name}") for name in ("alone", "bare", "gated")]
    assert (alone["inForce"], alone["price"], alone["fixedBecause"]) == (1000, 0, None)
    assert "default-scheduler" in bare["fixedBecause"] and (gated["node"], gated["price"]) == (None, None)
    samples = [one for family in text_string_to_metric_families(rig.scrape()) for one in family.samples]
    assert [one for one in samples if not math.isfinite(one.value)] == []


async def test_of_pods_with_one_name_the_contexts_namespace_decides(rig, pods, tmp_path):
    other = rig.pods()
    for tenant in pods, other:
        tenant.create("twin", "1")
    wait_for(lambda: rig.metric("cpushare_namespace_waiting_pods") == 2)
    with pytest.raises(UserError, match="choose with --namespace"):
        await explaining.ask("pod/twin", None, None, rig.plane.kubeconfig, None)
    config = yaml.safe_load(rig.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = other.namespace
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    answer = await explaining.ask("pod/twin", None, None, tmp_path / "config", None)
    assert answer.pod == f"{other.namespace}/twin"


def test_every_metric_is_documented_and_the_gauges_follow_the_cluster(rig, node, pods):
    fill(pods, "a", "b", "c")
    wait_for(lambda: rig.metric("cpushare_namespace_lent_cpu_cores", namespace=pods.namespace) >= 2)
    assert rig.metric("cpushare_node_requested_cpu_cores", node="node-0") == 6
    assert (
        rig.metric("cpushare_node_allocated_cpu_cores")
        <= rig.metric("cpushare_node_allocatable_cpu_cores")
        == 4
    )
    assert rig.metric("cpushare_resize_duration_seconds_count", direction="shrink") >= 2
    model = hashlib.sha256(SHIPPED.read_bytes()).hexdigest()[:12]
    assert (
        rig.metric("cpushare_leader") == rig.metric("cpushare_build_info", solver="clstm", model=model) == 1
    )

    families = [found for found in text_string_to_metric_families(rig.scrape()) if found.samples]
    served = {found.name + "_total" * (found.type == "counter") for found in families}
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert {name for name in served if name.startswith("cpushare_")} == set(
        re.findall(r"`(cpushare_\w+)`", manual)
    )
    assert any(line["message"] == "bound" and line["pod"] == f"{pods.namespace}/c" for line in rig.log())


def test_a_dry_run_needs_only_read_access_and_reports_on_any_schedulers_pods(cluster, pods):
    account = {"name": "reader", "namespace": pods.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"}
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reader"}}
    cluster.plane.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        head | {"kind": "ClusterRole", "rules": manifests.load("rbac")["read"]},
        head
        | {
            "kind": "ClusterRoleBinding",
            "roleRef": role,
            "subjects": [{"kind": "ServiceAccount", **account}],
        },
    )
    reader = cluster.plane.service_account_kubeconfig(pods.namespace, "reader")
    cluster.nodes()
    fill(pods, "a", "b", scheduler="default-scheduler")
    pods.create("pending", "2", scheduler="default-scheduler")
    with Proxy(cluster.plane) as proxy:
        done = cluster.run("serve", "--dry-run", "--once", kubeconfig=proxy.kubeconfig(reader))
    assert done.returncode == 0, done.stderr
    assert re.search(r"/pending +start +node-0 +2 +\d+m", done.stdout)
    assert "would start 1, shrink 2 and grow 0; 0 would still wait" in done.stdout
    assert proxy.calls and not proxy.seen("^(?!GET|WATCH)")


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/version", {"gitVersion": "v1.32.9-gke.100"}, "Kubernetes v1.32.9-gke.100 is too old"),
        (
            "/version",
            {"gitVersion": "v1.34.3", "emulationMajor": "1", "emulationMinor": "32"},
            "emulating 1.32",
        ),
        ("/api/v1", {"resources": [{"name": "pods"}]}, "InPlacePodVerticalScaling"),
    ],
)
async def test_a_cluster_without_in_place_resize_is_refused_by_name(cluster, path, body, message):
    with Proxy(cluster.plane) as proxy, pytest.raises(UserError, match=message):
        proxy.inject(f"GET {path}$", status=200, body=body)
        async with installation.connect(proxy.kubeconfig(cluster.access), None) as client:
            await installation.check_version(client)


@pytest.mark.parametrize(("minor", "warned"), [("33", True), ("34", False)])
async def test_a_server_that_emulates_an_older_version_gets_the_flag_named(cluster, caplog, minor, warned):
    with Proxy(cluster.plane) as proxy:
        body = {"gitVersion": "v1.34.3", "emulationMajor": "1", "emulationMinor": minor}
        proxy.inject("GET /version$", times=1, status=429)
        proxy.inject("GET /version$", status=200, body=body)
        async with installation.connect(proxy.kubeconfig(cluster.access), None) as client:
            await installation.check_version(client)
    remedy = "set the chart's kubeScheduler.extraArgs to [--emulated-version=1.33]"
    assert [record.remedy for record in caplog.records] == [remedy] * warned


def test_missing_permissions_end_serve_at_once_with_their_names(cluster, pods):
    powerless = cluster.plane.service_account_kubeconfig(pods.namespace, "default")
    address = f"--metrics-address=127.0.0.1:{cluster.plane.processes.free_port()}"
    done = cluster.run("serve", address, kubeconfig=powerless)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "patch pods/resize, create pods/binding" in done.stderr


def test_the_extender_stays_on_loopback_unless_given_tls():
    here = Address("127.0.0.1", 1)
    with pytest.raises(UserError, match="--extender-client-ca"):
        Options(Config(), here, Address.parse("0.0.0.0:8888", "--extender-address"), here)
    assert Options(Config(), here, Address.parse("[::1]:8888", "--extender-address"), here)


async def test_restore_makes_a_running_cpushare_stand_by_and_says_that_it_resumes(rig, node, pods):
    fill(pods, "greedy", cpu="1", annotations=terms(beta=2))
    pods.wait_for_share("greedy", 2000)
    running = asyncio.create_task(restoring.restore(rig.plane.kubeconfig, None, None, 0, False, False))
    await asyncio.to_thread(wait_for, lambda: not rig.replica.leading, "it to stand by")
    report = await running
    assert report.restored == {f"{pods.namespace}/greedy"} and "still running" in str(report)
    rig.replica.wait_until_leading()


async def test_restore_removes_gates_gives_requests_back_where_they_fit_and_lists_the_rest(rig, pods):
    async def restore(namespace=None, unsealed=False):
        return await restoring.restore(rig.access, None, namespace, 0, False, unsealed)

    rig.nodes(2)
    crowded, roomy = ({"kubernetes.io/hostname": f"node-{index}"} for index in range(2))
    fill(pods, "a", "b", "c", nodeSelector=crowded)
    fill(pods, "greedy", cpu="1", annotations=terms(beta=2), nodeSelector=roomy)
    pods.wait_for_share("greedy", 2000)
    wait_for(lambda: all(1200 < pods.share(name) < 1350 for name in "abc"), "the three to share alike")
    pods.create("gated", "1", schedulingGates=[{"name": "example.com/wait"}])
    rig.replica.serve.stop(signal.SIGTERM)

    wrong_key = await restoring.restore(rig.plane.kubeconfig, None, "default", 0, False, False)
    assert len(wrong_key.left) == 4 and all(
        ORIGINAL in pods.get(name)["metadata"]["annotations"] for name in "abc"
    )
    assert not is_gated(pods.get("gated")) and pods.get("gated")["spec"]["schedulingGates"]

    done = rig.run("restore")
    assert done.returncode == 1 and re.search(r"/a +\d+m +2 +node node-0 has \d+m? free", done.stdout)
    assert pods.share("greedy") == 1000 and ORIGINAL not in pods.get("greedy")["metadata"].get(
        "annotations", {}
    )

    pods.delete("c")
    report = await restore()
    assert not report.left and len(report.restored) == 2
    assert [pods.share(name) for name in "ab"] == [2000, 2000]
    assert ORIGINAL not in json.dumps([pod["metadata"].get("annotations") for pod in pods.all()])
    assert requests_of(pods.get("gated")) == {"main": 1000}
