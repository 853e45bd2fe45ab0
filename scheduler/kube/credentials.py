"""Where the API server is and who we are, kept fresh. The only module that imports `kubernetes`."""

import asyncio
import logging
import math
import os
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp
from kubernetes.aio import client, config
from kubernetes.aio.client.rest import RESTClientObject
from requests.utils import get_environ_proxies

from allocator.errors import UserError
from scheduler.kube import exec_plugin, kubeconfig

log = logging.getLogger(__name__)

RELOAD_SECONDS = 60  # tokens and client certificates rotate
RETRY_SECONDS = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OWN_LOGIN = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
# The library reports a malformed entry with whatever exception it happens to cause.
_UNUSABLE = (
    config.ConfigException,
    aiohttp.ClientError,
    OSError,
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
)


class Credentials(NamedTuple):
    server: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    certificates: tuple[bytes, ...]  # what `tls` was made from
    server_name: str | None
    proxy: str | None


class Login:
    """The context that was chosen at the start, or else the pod's ServiceAccount."""

    def __init__(self, given: Path | str | None, context: str | None) -> None:
        self._paths = kubeconfig.find(given)
        self.context = kubeconfig.read(self._paths, context)
        if not self.context and (given or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise UserError(
                f"there is no kubeconfig at {kubeconfig.describe(self._paths)}, or it is empty:"
                " name one with --kubeconfig or $KUBECONFIG"
            )
        self._credentials: Credentials | None = None
        self._grant: exec_plugin.Grant | None = None
        self._reload_at = self._expires_at = 0.0  # in seconds since 1970, as a plugin gives them
        self._reloading: asyncio.Task[str] | None = None

    async def current(self) -> Credentials:
        """Waits only when it has nothing that still works, so a slow plugin holds up no request."""
        now = time.time()
        if now >= min(self._reload_at, self._expires_at) and not self._reloading:
            self._reloading = asyncio.create_task(self._reload())
        if now >= self._expires_at and self._reloading and (problem := await asyncio.shield(self._reloading)):
            raise UserError(problem)
        assert self._credentials
        return self._credentials

    def refused(self, credentials: Credentials) -> None:
        if credentials == self._credentials:
            self._grant, self._expires_at = None, 0.0

    def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()

    async def _reload(self) -> str:
        """An empty string, or why it failed."""
        try:
            self._credentials = await self._load()
        except (UserError, *_UNUSABLE) as error:
            source = f"the context {self.context.name!r}" if self.context else "the ServiceAccount"
            self._reload_at = time.time() + RETRY_SECONDS
            if time.time() < self._expires_at:
                log.warning("could not renew the credentials", extra={"error": str(error)})
            return f"cannot use {source}: {error}"
        finally:
            self._reloading = None
        _, renew_at, self._expires_at = self._grant or (None, math.inf, math.inf)
        self._reload_at = min(renew_at, time.time() + RELOAD_SECONDS)
        return ""

    async def _load(self) -> Credentials:
        found, last = client.Configuration(), self._credentials
        found.disable_strict_ssl_verification = True  # Go accepts the older authorities that Python would not
        if self.context:
            user = await self._user(self.context)
            await _configure(found, self.context.cluster, user)
        else:
            user = {}
            config.load_incluster_config(found)
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        certificates = tuple(Path(file).read_bytes() for file in files if file)
        # Connections are pooled by TLS context, so a new one is made only for new certificates.
        tls = last.tls if last and last.certificates == certificates else RESTClientObject(found).ssl_context
        headers, url = _impersonation(user), urlsplit(found.host)
        token = await found.get_api_key_with_prefix("BearerToken")
        if token and (url.scheme == "https" or url.hostname in _LOOPBACK):
            headers.append(("Authorization", token.strip()))
        return Credentials(found.host, headers, tls, certificates, found.tls_server_name, found.proxy)

    async def _user(self, first: kubeconfig.Context) -> dict[str, Any]:
        """The files are read again for a new token, but never lead to another cluster."""
        latest = kubeconfig.read(self._paths, first.name) if self._credentials else first
        if not latest or latest.cluster["server"] != first.cluster["server"]:
            raise UserError(f"it no longer names {first.cluster['server']}")
        self.context, user = latest, dict(latest.user)
        if "tokenFile" in user:
            user.pop("token", None)
        if not user.pop("exec", None) or _OWN_LOGIN & user.keys():
            self._grant = None
            return user
        if not self._grant or time.time() >= self._grant.renew_at:
            self._grant = await exec_plugin.run(latest)
        return user | self._grant.user


async def _configure(found: client.Configuration, cluster: dict[str, Any], user: dict[str, Any]) -> None:
    server = _with_scheme(cluster["server"])
    one_context = {
        "clusters": [{"name": "it", "cluster": cluster | {"server": server}}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    await config.load_kube_config_from_dict(one_context, "it", found)
    if not found.proxy and urlsplit(server).hostname not in _LOOPBACK:
        found.proxy = get_environ_proxies(server).get(urlsplit(server).scheme)
    found.proxy = found.proxy and _with_scheme(found.proxy)
    if found.proxy and not found.proxy.startswith("http"):
        raise UserError("only HTTP proxies are supported; go through `kubectl proxy` for any other")


def _with_scheme(address: str) -> str:
    return address if "://" in address else f"http://{address}"


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [
        (f"Impersonate-{name}", user[key]) for name, key in (("User", "as"), ("Uid", "as-uid")) if key in user
    ]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers
