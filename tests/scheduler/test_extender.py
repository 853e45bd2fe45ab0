"""The extender's and the webhook's side of the wire."""

import asyncio
import base64
import http.client
import json
import ssl

import aiohttp
import msgspec
import pytest
import urllib3

from scheduler import manifests
from scheduler.cluster.quota_guard import QuotaGuard
from scheduler.endpoints.http import LARGEST_BODY, Address, json_app, listening, server_tls
from scheduler.endpoints.webhook import Review
from scheduler.metrics import Metrics
from tests.support.builders import SEAL, a_webhook, terms
from tests.support.cluster import a_pod, wait_for
from tests.support.scheduler_rig import fill, is_gated
from trace_replay.clusters.control_plane.certificates import loopback_key_pair
from trace_replay.clusters.control_plane.processes import Processes


@pytest.fixture
def waiting(rig, pods):
    """A pod that cpushare knows, and that someone else's gate keeps from the real kube-scheduler."""
    rig.nodes(3)
    wait_for(lambda: len(rig.metric("cpushare_node_price", None)) == 3)
    return pods.create("waiting", "1", restartPolicy="Always", schedulingGates=[{"name": "example.com/wait"}])


def test_every_form_of_offer_gets_a_valid_reply_within_the_offer(rig, pods, waiting):
    fill(pods, "full", cpu="4", annotations=terms(alpha=1), nodeSelector={"kubernetes.io/hostname": "node-1"})
    names = ["node-0", "node-1", "unheard-of"]
    objects = [{"metadata": {"name": name}} for name in names]

    def ask(verb, **offer):
        return rig.ask(verb, {"Pod": waiting, "Nodes": None, "NodeNames": None} | offer)

    assert ask("filter", NodeNames=names) == {"NodeNames": ["node-0"]}
    assert ask("filter", Nodes={"items": objects})["Nodes"] == {"items": objects[:1]}
    refused = ask("filter", NodeNames=["node-1"])
    assert refused["NodeNames"] == [] and list(refused["FailedNodes"]) == ["node-1"]
    for empty in ({}, {"Nodes": {"items": None}}, {"NodeNames": []}):
        assert ask("filter", **empty)["NodeNames"] == []
        assert ask("prioritize", **empty) == []
    scores = ask("prioritize", NodeNames=names)
    assert scores == ask("prioritize", Nodes={"items": objects})
    assert [found["Host"] for found in scores] == ["node-0"] and 0 < scores[0]["Score"] <= 10


@pytest.mark.parametrize("capable", ["true", "false"])
def test_requests_captured_from_kube_scheduler_are_understood(rig, waiting, test_data, capable):
    def replay(verb):
        request = json.loads((test_data / "wire" / f"ncc-{capable}.{verb}.request.json").read_text())
        return rig.ask(verb, request | {"Pod": waiting, "PodUID": waiting["metadata"]["uid"]})

    assert set(replay("filter")["FailedNodes"]) == {"n1", "n2"}
    assert replay("prioritize") == []
    assert replay("preempt") == {"NodeNameToMetaVictims": {}}
    assert "node n1" in replay("bind")["Error"]


def test_filter_and_prioritize_make_no_call_to_the_api_server(rig, waiting):
    offer = {"Pod": waiting, "NodeNames": [f"node-{index}" for index in range(500)]}
    rig.ask("filter", offer)
    rig.proxy.inject("^(?!WATCH)(?!.*/leases)", held=True)
    for _ in range(20):
        assert rig.ask("filter", offer) == {"NodeNames": ["node-0", "node-1", "node-2"]}
        rig.ask("prioritize", offer)
    assert not rig.proxy.seen("^GET /api/v1/(nodes|.*pods)")


@pytest.mark.parametrize("verb", ["filter", "prioritize", "bind", "preempt"])
def test_malformed_and_oversized_requests_get_a_4xx(rig, verb):
    url = f"{rig.replica.extender_url}/{verb}"
    for body in (
        b"",
        b"{",
        b"[]",
        b"{}",
        b'{"Pod": 1, "PodUID": 1}',
        b'{"Pod": {"x":' + b"[" * 100_000,
        b'{"Node": "\xff"}',
    ):
        assert urllib3.request("POST", url, body=body).status == 400
    assert urllib3.request("GET", url).status == 405
    connection = http.client.HTTPConnection(rig.replica.extender_url.removeprefix("http://"), timeout=60)
    connection.request("POST", f"/{verb}", headers={"Content-Length": str(LARGEST_BODY + 1)})
    assert connection.getresponse().status == 413, "before any of the body is sent"
    connection.close()


def test_the_webhook_gates_only_our_unbound_pods_and_keeps_other_gates(rig, pods):
    def gates(name, **spec):
        return [gate["name"] for gate in pods.create(name, "1", **spec)["spec"].get("schedulingGates", ())]

    assert gates("ours") == ["cpushare.io/queue"]
    assert gates("both", schedulingGates=[{"name": "a.io/b"}]) == ["a.io/b", "cpushare.io/queue"]
    assert gates("again", schedulingGates=[{"name": "cpushare.io/queue"}]) == ["cpushare.io/queue"]
    assert gates("placed", nodeName="somewhere") == gates("theirs", scheduler="default-scheduler") == []
    copied = [{"name": "a.io/b"}, {"name": "cpushare.io/queue"}]
    assert gates("copy", scheduler="default-scheduler", schedulingGates=copied) == ["a.io/b"]
    assert len(gates("replayed", scheduler="cpushare-replay-0", schedulingGates=copied)) == 2


@pytest.mark.parametrize(
    ("scheduler", "field", "value"),
    [
        ("cpushare", "schedulerName", "other"),
        ("cpushare", "nodeName", "other"),
        ("other", "schedulerName", "cpushare"),
    ],
)
async def test_our_gate_follows_what_a_later_webhook_makes_of_a_pod(rig, pods, scheduler, field, value):
    async def take(review):
        patch = json.dumps([{"op": "add", "path": f"/spec/{field}", "value": value}])
        changed = {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        return review | {"response": {"uid": review["request"]["uid"], "allowed": True, **changed}}

    def taken():
        pod = rig.plane.request("POST", f"{pods.path}?dryRun=All", a_pod("probe", "1", scheduler=scheduler))
        return pod["spec"].get(field) == value and pod

    address, tls = Address("127.0.0.1", rig.plane.processes.free_port()), rig.plane.tls
    later = manifests.webhook_configuration(f"https://{address}", tls.certificate.read_bytes())
    later["metadata"]["name"] = "later"  # webhooks are called in the order of their names
    here = {"matchLabels": {"kubernetes.io/metadata.name": pods.namespace}}
    later["webhooks"] = [later["webhooks"][0] | {"namespaceSelector": here}]
    app = json_app({"gate": (dict, take)}, Metrics())
    async with listening("test", app, address, server_tls(tls.certificate, tls.key)):
        rig.plane.apply(later)
        assert is_gated(await asyncio.to_thread(wait_for, taken)) == (value == "cpushare")


def test_a_pod_that_the_webhook_missed_still_gets_the_node_pools_tolerations(rig, pods):
    rig.nodes(taints=({"key": "pool", "effect": "NoSchedule"},))
    with rig.without_webhook(pods):
        pods.create("missed", "1")
    tolerations = pods.wait_for_phase("missed")["spec"]["tolerations"]
    assert [found["key"] for found in tolerations].count("pool") == 1 < len(tolerations)


async def test_the_webhook_adds_the_node_pools_tolerations_once():
    gate = a_webhook(
        QuotaGuard(None, SEAL), {"nodePool": {"tolerations": [{"key": "pool", "operator": "Exists"}]}}
    )

    async def patch(**spec):
        request = {"request": {"uid": "u", "object": a_pod("new", "1", **spec)}}
        response = (await gate.review(msgspec.json.decode(json.dumps(request), type=Review)))["response"]
        return json.loads(base64.b64decode(response.get("patch", "W10=")))

    added = await patch(tolerations=[{"key": "other"}])
    assert [step["path"] for step in added] == ["/spec/schedulingGates", "/spec/tolerations/-"]
    assert (
        await patch(schedulingGates=added[0]["value"], tolerations=[{"key": "pool", "operator": "Exists"}])
        == []
    )


async def test_tls_demands_a_client_certificate_and_takes_up_a_renewed_one_of_its_own(tmp_path):
    server, client, stranger = (
        loopback_key_pair(tmp_path, name) for name in ("server", "client", "stranger")
    )

    async def echo(body):
        return body

    async def call(identity):
        context = ssl.create_default_context(cafile=server.certificate)
        if identity:
            context.load_cert_chain(identity.certificate, identity.key)
        connector = aiohttp.TCPConnector(ssl=context)
        async with aiohttp.ClientSession(connector=connector) as session:
            return await (await session.post(f"https://{address}/filter", json={"a": 1})).json()

    with Processes() as processes:
        address = Address("127.0.0.1", processes.free_port())
        tls = server_tls(server.certificate, server.key, client.certificate)
        async with listening("test", json_app({"filter": (dict, echo)}, Metrics()), address, tls):
            for _ in range(2):
                assert await call(client) == {"a": 1}
                for identity in (None, stranger):
                    with pytest.raises(aiohttp.ClientError):
                        await call(identity)
                loopback_key_pair(tmp_path, "server")
