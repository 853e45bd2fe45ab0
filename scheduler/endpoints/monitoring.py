"""/metrics, the probes, and the leader's side of `cpushare explain`."""

import hmac

import msgspec
from aiohttp import web
from prometheus_client import Metric, generate_latest

from allocator.errors import UserError
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.watches import Follower
from scheduler.control.controller import Controller
from scheduler.endpoints import answers, explain
from scheduler.endpoints.callers import Callers
from scheduler.endpoints.gauges import gauge_text
from scheduler.metrics import Metrics
from scheduler.policy import Policy
from scheduler.support.tasks import give_way


class Monitor:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.ready = False
        self.key: bytes | None = None  # that seals records; `cpushare explain` proves that it can read it
        self.callers: Callers | None = None  # a dry run may not ask who they are
        self.controller: Controller | None = None
        self.source: tuple[Follower, Cluster, Policy] | None = None  # of the gauges

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/leader", self._leader)
        app.router.add_get("/explain", self._explain)
        return app

    async def _alive(self, _: web.Request) -> web.Response:
        return _probe(True, "")

    async def _ready(self, _: web.Request) -> web.Response:
        return _probe(self.ready, "starting or stopping")

    async def _leader(self, _: web.Request) -> web.Response:
        return _probe(bool(self.controller and self.controller.working), "not scheduling")

    async def _scrape(self, request: web.Request) -> web.Response:
        only = await self.callers.tenant(request.remote) if self.callers and self.source else None
        metrics, source = self._metrics, self.source
        metrics.leader.set(self.controller is not None)
        metrics.cache_age.clear()
        metrics.measured_pods.set(len(source[0].measured) if source else 0)
        parts = []
        if source:
            follower, cluster, policy = source
            for resource, age in follower.ages().items():
                metrics.cache_age.labels(resource).set(age)
            for text in gauge_text(cluster, policy, metrics.starts, only) if follower.warm.is_set() else ():
                parts.append(text.encode())
                await give_way()
        for family in metrics.registry.collect():
            parts.append(generate_latest(_Collected(family)))
            await give_way()
        return web.Response(
            body=b"".join(parts), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _explain(self, request: web.Request) -> web.Response:
        if not (self.controller and self.controller.answering):
            return _probe(False, "this replica is not scheduling just now; try again")
        # Any pod can reach this port, and the answers name other tenants' pods.
        given = request.headers.get(answers.TOKEN_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(given, answers.token(self.key).encode()):
            raise web.HTTPForbidden(text="use `cpushare explain`")
        try:
            answer = explain.answer(self.controller.cluster, request.query)
        except UserError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


class _Collected:
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def _probe(good: bool, otherwise: str) -> web.Response:
    return web.Response(text="ok" if good else otherwise, status=200 if good else 503)
