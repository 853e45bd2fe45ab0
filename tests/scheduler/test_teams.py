"""What a team sees of its own pods, and does not see of others'."""

import asyncio
import json
import time
from threading import Timer

import msgspec
import pytest
import urllib3

from allocator.errors import UserError
from scheduler.commands import explain as explaining
from scheduler.endpoints import callers
from scheduler.kube import Client
from tests.support.builders import a_pod, container, terms
from tests.support.cluster import wait_for
from tests.support.scheduler_proxy import Proxy
from tests.support.scheduler_rig import add_quota, fill, squeeze


def reader_of(rig, pods):
    role = ("role", "reader", "--verb=get,list,watch", "--resource=pods,events")
    binding = ("rolebinding", "reader", "--role=reader", f"--serviceaccount={pods.namespace}:default")
    for made in role, binding:
        rig.plane.kubectl("create", *made, f"--namespace={pods.namespace}")
    return rig.plane.service_account_kubeconfig(pods.namespace, "default")


def events_in(rig, pods):
    return rig.plane.request("GET", f"/api/v1/namespaces/{pods.namespace}/events")["items"]


async def test_a_team_learns_why_its_pods_wait_and_nothing_of_another_team(rig, node, pods):
    async def explain(subject, namespace=None, kubeconfig=None):
        return await explaining.ask(subject, namespace, None, kubeconfig or reader, None)

    other, reader = rig.pods(), reader_of(rig, pods)
    fill(other, "secret-job", cpu="3", annotations=terms(alpha=0.5))
    fill(pods, "running", cpu="2", annotations=terms(alpha=0.5))
    began = time.monotonic()
    for name in "first", "second":
        pods.create(name, "2", annotations=terms(alpha=1, job="firm"))
    pods.submit(a_pod(container(cpu="1", memory="1Ti"), name="huge"))
    pods.create("held", "1", schedulingGates=[{"name": "example.com/approval"}])
    assert "CPU is short" in rig.event(pods, "second", "Waiting")
    assert "more memory than any node" in rig.event(pods, "huge", "Waiting")
    assert "example.com/approval" in rig.event(pods, "held", "Waiting")
    assert time.monotonic() - began < 15

    with Proxy(rig.plane) as proxy:
        own = [await explain(f"pod/{name}", None, proxy.kubeconfig(reader)) for name in ("running", "second")]
    assert not proxy.seen("proxy") and all(call.status == 403 for call in proxy.seen("kube-system"))
    shared = ("stage", "node", "request", "floor", "ceiling", "share", "curve", "waits_because", "place")
    for answer in own:
        whole = await explain(f"pod/{answer.pod.partition('/')[2]}", pods.namespace, rig.plane.kubeconfig)
        assert [getattr(answer, name) for name in shared] == [getattr(whole, name) for name in shared]
    assert (own[0].request, own[0].floor) == (2000, 1000) and own[0].share < 2000
    assert own[1].place == (await explain("pod/first")).place + 1

    for subject, namespace, message in (
        ("pod/secret-job", other.namespace, "403"),
        ("pod/no-such-pod", other.namespace, "403"),
        ("pod/secret-job", None, "no waiting or running pod"),
        ("node/node-0", None, "operators"),
    ):
        with pytest.raises(UserError, match=message):
            await explain(subject, namespace)
    token = rig.plane.kubectl("create", "token", "default", f"--namespace={pods.namespace}").strip()
    url = f"{rig.replica.metrics_url}/explain?kind=pod&name=secret-job&namespace={other.namespace}"
    for headers in {}, {"Authorization": f"Bearer {token}", "X-Cpushare-Token": token}:
        reply = urllib3.request("GET", url, headers=headers)
        assert (reply.status, reply.data) == (403, b"use `cpushare explain`")
    visible = json.dumps([pods.all(), events_in(rig, pods), *map(explaining.as_text, own)])
    assert "secret-job" not in visible and f'{other.namespace}"' not in visible
    assert f"{other.namespace}/" not in visible

    # A new reason takes the place of the old, and new terms reach the pod.
    rig.plane.request("PATCH", f"{pods.path}/running", {"metadata": {"annotations": terms(alpha=0.6)}})
    pods.wait_until(
        "running", lambda pod: '"floor":1200' in pod["metadata"]["annotations"]["cpushare.io/terms"]
    )
    rig.plane.request("PATCH", "/api/v1/nodes/node-0", {"spec": {"unschedulable": True}})
    wait_for(lambda: "rule out every node" in rig.event(pods, "second", "Waiting"), "the new reason")
    told = [event["involvedObject"]["name"] for event in events_in(rig, pods) if event["reason"] == "Waiting"]
    assert told.count("second") == 1 and "running" not in told


def test_each_namespace_has_its_wait_and_its_early_starts_counted(rig, node, pods):
    other = rig.pods()
    fill(other, "a", "b")
    fill(pods, "c")
    for tenant, bound, early in (other, 2, 0), (pods, 1, 1):
        counts = [
            rig.metric(f"cpushare_namespace_{name}_total", None, namespace=tenant.namespace)
            for name in ("pods_bound", "pods_started_early", "waited_seconds")
        ]
        assert counts[:2] == [[bound], [early]] and 0 < counts[2][0] < 60


def calling_from(rig, pods, address, after=0.0):
    """Calls as a pod of that namespace, whose kubelet reports its address `after` seconds."""
    pods.create("caller", "1m", scheduler="nobody")
    report = (
        "PATCH",
        f"{pods.path}/caller/status",
        {"status": {"podIP": address, "podIPs": [{"ip": address}]}},
    )
    Timer(after, rig.plane.request, report).start()
    authority = rig.plane.processes.tls.certificate
    return urllib3.PoolManager(source_address=(address, 0), ca_certs=authority)


def test_a_teams_pod_learns_nothing_of_another_team_from_our_ports(rig, node, pods):
    fill(pods, "a", "b")
    others, monitoring = squeeze(rig, pods, "a", "b", cpu="2"), rig.pods()
    add_quota(pods, {"requests.cpu": "5"})
    for made in (
        ("clusterrole", "scraper", "--verb=get", "--non-resource-url=/metrics"),
        (
            "clusterrolebinding",
            "scraper",
            "--clusterrole=scraper",
            f"--serviceaccount={monitoring.namespace}:default",
        ),
    ):
        rig.plane.kubectl("create", *made)
    scraper, team = (
        calling_from(rig, monitoring, "127.0.0.8"),
        calling_from(rig, others, "127.0.0.7", after=0.5),
    )

    def shown_to(caller):
        text = caller.request("GET", f"{rig.replica.metrics_url}/metrics").data.decode()
        return {one.namespace for one in (pods, others) if f'"{one.namespace}"' in text}

    def is_refused(caller):
        request = {"uid": "1", "namespace": pods.namespace, "object": a_pod(container(cpu="2"))}
        reply = caller.request("POST", f"{rig.replica.webhook_url}/gate", json={"request": request})
        return not reply.json()["response"]["allowed"]

    assert (shown_to(team), shown_to(scraper)) == ({others.namespace}, {pods.namespace, others.namespace})
    assert (is_refused(team), is_refused(scraper)) == (False, True)


async def test_a_pods_second_address_does_not_pass_for_a_caller_that_is_no_pod(rig, pods, monkeypatch):
    monkeypatch.setattr(callers, "REPORT_SECONDS", 0.5)
    home = rig.pods()
    for owner, last in (home, 1), (pods, 2):
        owner.create("dual", "1m", scheduler="nobody")
        status = {"podIPs": [{"ip": f"192.0.2.{last}"}, {"ip": f"2001:db8::{last}"}]}
        rig.plane.request("PATCH", f"{owner.path}/dual/status", {"status": status})
    async with Client(rig.access) as client:
        asking = callers.Callers(client, home.namespace)
        known = await asyncio.gather(*map(asking.tenant, ("192.0.2.2", "2001:db8::2", "192.0.2.3")))
    assert known == [pods.namespace, callers.UNKNOWN, None]


class SlowPods:
    """An API server that knows no pod at any address until `items` says so, and grants no right."""

    items, seconds = (), 0.0

    async def get(self, _, kind, **__):
        await asyncio.sleep(self.seconds)
        return msgspec.convert({"items": self.items}, kind)

    async def post(self, *_, **__):
        return b'{"status": {"allowed": false}}'


async def test_a_slow_look_up_does_not_hold_the_webhook_and_a_late_address_is_soon_known(monkeypatch):
    for name in ("REPORT_SECONDS", "ANSWER_SECONDS", "DOUBT_SECONDS"):
        monkeypatch.setattr(callers, name, 0.2 if name == "DOUBT_SECONDS" else 0.02)
    server = SlowPods()
    known = callers.Callers(server, "home")
    await known.tenant("127.0.0.7")
    await asyncio.sleep(0.25)
    server.items = [{"metadata": {"name": "late", "namespace": "team"}}]
    assert await known.tenant("127.0.0.7") == "team"
    server.seconds = 60
    assert await asyncio.wait_for(known.tenant("127.0.0.8"), 5) == callers.UNKNOWN
