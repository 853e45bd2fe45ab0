"""Tells a tenant's pod from the API server and from monitoring, by the address that it calls from.

None of them sends a credential, and any pod can reach our ports.
"""

import asyncio
import logging
import time
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from scheduler.cluster.watches import NOT_ENDED
from scheduler.kube import ApiError, Client
from scheduler.kube.records import Object, Record

log = logging.getLogger(__name__)

REPORT_SECONDS = 2.0  # a new pod can call before its kubelet has reported its address
ANSWER_SECONDS = 2.4  # after 3, the API server goes on without the webhook's answer
TRUST_SECONDS, DOUBT_SECONDS = 600.0, 20.0  # for which an answer is kept
UNKNOWN = ""  # the namespace of a caller that could not be looked up
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_address: ContextVar[str] = ContextVar("address", default="127.0.0.1")


class _Spec(Record, frozen=True):
    service_account_name: str = "default"


class _Status(Record, frozen=True):
    addresses: list[dict[str, str]] = msgspec.field(default_factory=list, name="podIPs")


class _Pod(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _Pods(Record, frozen=True):
    items: list[_Pod] | None = None


class _Known(NamedTuple):
    since: float
    was_trusted: bool  # by the look-up before. One alone may have come before the kubelet's report
    tenant: asyncio.Task[str | None]

    @property
    def is_trusted(self) -> bool:
        return self.tenant.result() is None if self.tenant.done() else self.was_trusted

    @property
    def is_fresh(self) -> bool:
        seconds = TRUST_SECONDS if self.was_trusted and self.is_trusted else DOUBT_SECONDS
        return time.monotonic() < self.since + seconds

    @property
    def is_long_gone(self) -> bool:
        return time.monotonic() > self.since + 2 * TRUST_SECONDS


class Callers:
    def __init__(self, client: Client, home: str) -> None:
        self._client, self._home = client, home
        self._known: dict[str, _Known] = {}

    async def tenant(self, address: str | None = None) -> str | None:
        """The one namespace that the caller may hear of; None if it may hear of all."""
        known = self._look_up(address or _address.get())
        if known is None:
            return None
        if not known.tenant.done():
            await asyncio.wait([known.tenant], timeout=known.since + ANSWER_SECONDS - time.monotonic())
        if known.tenant.done():
            return known.tenant.result()
        return None if known.was_trusted else UNKNOWN

    @web.middleware
    async def note(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """So that `tenant` needs no address, and has its answer ready."""
        _address.set(request.remote or "")
        self._look_up(_address.get())
        return await handler(request)

    def _look_up(self, address: str) -> _Known | None:
        if address in ("127.0.0.1", "::1"):
            return None
        last = self._known.get(address)
        if not (last and last.is_fresh):
            self._known = {key: known for key, known in self._known.items() if not known.is_long_gone}
            was_trusted = bool(last and last.is_trusted)
            finding = asyncio.create_task(self._find(address, is_new=not was_trusted))
            self._known[address] = _Known(time.monotonic(), was_trusted, finding)
        return self._known[address]

    async def _find(self, address: str, is_new: bool) -> str | None:
        try:
            if not (pod := await self._pod_at(address)) and await self._is_of_second_family(address):
                log.info(
                    "a caller by the pods' second IP family is shown no namespace", extra={"address": address}
                )
                return UNKNOWN
            if not pod and is_new:
                await asyncio.sleep(REPORT_SECONDS)
                pod = await self._pod_at(address)
            # The API server's tunnel to the nodes ends in kube-system.
            if not pod or pod.metadata.namespace == "kube-system" or await self._monitors(pod):
                return None
        except ApiError as error:
            log.warning("could not look up a caller", extra={"address": address, "error": str(error)})
            return UNKNOWN if is_new else None
        log.info("a caller is shown only its own namespace", extra={"namespace": pod.metadata.namespace})
        return pod.metadata.namespace

    async def _pod_at(self, address: str) -> _Pod | None:
        return await self._first_pod("/api/v1/pods", f"status.podIP={address}")

    async def _is_of_second_family(self, address: str) -> bool:
        """The API server finds a pod only by its first address. One of our own shows if pods have two."""
        own = await self._first_pod(f"/api/v1/namespaces/{self._home}/pods", "status.podIP!=")
        later = own.status.addresses[1:] if own else []
        return any((":" in found["ip"]) == (":" in address) for found in later)

    async def _first_pod(self, path: str, field: str) -> _Pod | None:
        fields = f"{field},spec.hostNetwork=false,{NOT_ENDED['fieldSelector']}"
        query = {"fieldSelector": fields, "resourceVersion": "0"}
        pods = await self._client.get(path, _Pods, query=query, timeout=REPORT_SECONDS)
        return pods.items[0] if pods.items else None

    async def _monitors(self, pod: _Pod) -> bool:
        """A scraper may read Kubernetes' own metrics, or list our pods to find them."""
        namespace = pod.metadata.namespace
        account: dict[str, Any] = {
            "user": f"system:serviceaccount:{namespace}:{pod.spec.service_account_name}",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
        }
        for right in (
            {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}},
            {"resourceAttributes": {"verb": "list", "resource": "pods", "namespace": self._home}},
        ):
            reply = await self._client.post(_REVIEWS, {"spec": account | right}, timeout=REPORT_SECONDS)
            if msgspec.json.decode(reply)["status"]["allowed"]:
                return True
        return False
