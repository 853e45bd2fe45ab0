"""The client and its watches, on the real API server."""

import asyncio
from contextlib import aclosing

import pytest
import yaml

from scheduler.kube import ApiError, Client, Watch, list_all, watching
from scheduler.kube.records import Object, Pod, Record
from tests.support.scheduler_proxy import Proxy

ELSEWHERE = {"scheduler": "nobody"}


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.plane) as own:
        yield own


async def until(batches, holds):
    async for changes in batches:
        if holds(changes):
            return changes


async def test_a_watch_that_stays_open_and_silent_is_dropped_and_nothing_is_missed(cluster, proxy, pods):
    uid = pods.create("a", "1", **ELSEWHERE)["metadata"]["uid"]
    async with Client(proxy.kubeconfig(cluster.access)) as client:
        watch = Watch(client, "/api/v1/pods", Pod, patience=1)
        async with aclosing(aiter(watch)) as batches:
            await until(batches, lambda changes: changes.listed)
            pods.create("b", "1", **ELSEWHERE)
            await until(batches, lambda changes: changes.updated)
            proxy.mute_pod_watches()
            pods.delete("a")
            await until(batches, lambda changes: uid in changes.deleted)
    assert len(proxy.seen("^WATCH")) >= 2 and len(proxy.seen("^GET")) == 1


@pytest.mark.parametrize("proof", ["an event", "a bookmark", "a list"])
async def test_catching_up_yields_all_that_came_before_it(cluster, proxy, pods, monkeypatch, proof):
    monkeypatch.setattr(watching, "PAGE", 1)  # so that two pods are many
    monkeypatch.setattr(watching, "BOOKMARK_PATIENCE", 4)  # time for the write that the bookmark must follow
    gone, _ = (pods.create(name, "1", **ELSEWHERE)["metadata"]["uid"] for name in "ab")
    async with Client(proxy.kubeconfig(cluster.access)) as client:
        watch = Watch(client, pods.path, Pod)
        async with aclosing(aiter(watch)) as batches:
            await until(batches, lambda changes: changes.listed)
        pods.delete("a")
        for letter in "xyz":  # so that what was missed takes several reads
            bulk = {"metadata": {"annotations": {"bulk": letter * 250_000}}}
            cluster.plane.request("PATCH", f"{pods.path}/b", bulk)
        resize = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}
        cluster.plane.request("PATCH", f"{pods.path}/b/resize", resize)
        later, missed = cluster.pods(), []  # a new namespace, so that no pod has the latest version
        if proof == "a list":
            proxy.inject("^WATCH", status=410)
        async for changes in watch.catch_up():
            if not missed:  # of a pod in another namespace, this watch hears only through a bookmark
                (pods if proof == "an event" else later).create("c", "1", **ELSEWHERE)
            missed.append(changes)
    assert gone in [uid for changes in missed for uid in changes.deleted]
    last = [pod for changes in missed for pod in changes.updated if pod.metadata.name == "b"][-1]
    assert last.spec.containers[0].resources.requests.cpu == "2"
    assert any(changes.listed for changes in missed) == (proof == "a list")


async def test_a_quiet_watch_follows_the_bookmarks(cluster, proxy, caplog):
    async with Client(proxy.kubeconfig(cluster.access)) as client:
        watch = Watch(client, "/api/v1/pods", Pod, patience=3)  # a bookmark comes 2 s before the end
        async with aclosing(aiter(watch)) as batches:
            await until(batches, lambda changes: changes.listed)
            listed_at, following = watch.heard, asyncio.ensure_future(anext(batches))
            while watch.heard == listed_at:
                await asyncio.sleep(0.02)
            following.cancel()
            await asyncio.wait([following])
    assert "skipped" not in caplog.text


async def test_a_list_is_paged_and_one_unreadable_object_costs_only_itself(cluster, pods, monkeypatch):
    class Numbers(Record, frozen=True):
        priority_class_name: int = 0

    class Strict(Object, frozen=True):
        spec: Numbers = Numbers()

    for index in range(5):
        pods.create(f"p{index}", "1", **ELSEWHERE, priorityClassName="system-node-critical" * (index == 2))
    monkeypatch.setattr(watching, "PAGE", 2)
    async with Client(cluster.access) as client:
        assert [pod.metadata.name for pod in await list_all(client, pods.path, Strict)] == [
            "p0",
            "p1",
            "p3",
            "p4",
        ]


async def test_a_rotated_token_is_taken_up_after_a_401(cluster, tmp_path):
    config = yaml.safe_load(cluster.access.read_text())
    valid, token = config["users"][0]["user"]["token"], tmp_path / "token"
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    token.write_text("expired")
    async with Client(tmp_path / "config") as client:
        token.write_text(valid + "\n")
        with pytest.raises(ApiError, match="401"):
            await client.get("/api/v1/nodes", dict)
        assert (await client.get("/api/v1/nodes", dict))["kind"] == "NodeList"


@pytest.mark.parametrize(
    ("fault", "first_pages"),
    [
        ({"status": 429}, 1),
        ({"status": 503, "times": 7}, 1),
        ({"status": 504}, 1),
        ({"status": 200, "body": {"items": 1}}, 1),
        ({"status": 410}, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("reader", ["list", "watch"])
async def test_a_list_goes_on_from_the_page_that_failed(
    cluster, proxy, pods, monkeypatch, reader, fault, first_pages
):
    for name in "abc":
        pods.create(name, "1", **ELSEWHERE)
    for name, value in {"PAGE": 1, "GROWTH": 1, "LONGEST_BACKOFF": 0.01}.items():
        monkeypatch.setattr(watching, name, value)
    proxy.inject("^GET", times=2)
    failed = proxy.inject("^GET", **{"times": 1} | fault)
    async with Client(proxy.kubeconfig(cluster.access)) as client:
        if reader == "list":
            assert [pod.metadata.name for pod in await list_all(client, pods.path, Pod)] == list("abc")
        else:
            async with aclosing(aiter(Watch(client, pods.path, Pod))) as batches:
                await until(batches, lambda changes: changes.listed)
    assert failed.hits == failed.times
    assert len([call for call in proxy.seen("^GET") if not call.query["continue"]]) == first_pages
