"""Runs a kubeconfig's `exec` plugin, the program that logs its user in."""

import asyncio
import base64
import json
import math
import os
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from allocator.errors import UserError
from scheduler.kube.kubeconfig import Context

SECONDS = 60  # for a plugin that has no person to wait for
_SHOWN = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class Grant(NamedTuple):
    user: dict[str, str]  # a token or a certificate, as a kubeconfig would hold it
    renew_at: float  # in seconds since 1970
    expires_at: float


class _Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[dict[str, str]] | None = None
    install_hint: str | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool | None = None


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(msgspec.Struct):
    status: _Status


async def run(context: Context) -> Grant:
    plugin = msgspec.convert(context.user["exec"], _Plugin)
    try:
        status = msgspec.json.decode(await _output(plugin, context), type=_Reply).status
    except msgspec.DecodeError as error:
        raise UserError(f"{plugin.command} printed no ExecCredential: {error}") from error
    user = {"token": status.token} if status.token else {}
    if status.client_certificate_data and status.client_key_data:
        user["client-certificate-data"] = base64.b64encode(status.client_certificate_data.encode()).decode()
        user["client-key-data"] = base64.b64encode(status.client_key_data.encode()).decode()
    if not user:
        raise UserError(f"{plugin.command} gave neither a token nor a certificate with its key")
    now = time.time()
    lifetime = status.expiration_timestamp.timestamp() - now if status.expiration_timestamp else math.inf
    return Grant(user, now + 0.8 * lifetime, now + lifetime)


async def _output(plugin: _Plugin, context: Context) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise UserError(f"{plugin.command} needs a terminal: its interactiveMode is Always")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(context.cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable["name"]: variable.get("value", "") for variable in plugin.env or ()}
    watched = sys.stderr.isatty()  # by someone whom the plugin may send to a login page
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if watched else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise UserError(
            f"cannot run {plugin.command}: {error}. {plugin.install_hint or ''}".strip()
        ) from None
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), None if watched else SECONDS)
    except TimeoutError:
        raise UserError(f"{plugin.command} did not end within {SECONDS} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        said = (complaint or b"").decode(errors="replace").strip()
        raise UserError(f"{plugin.command} ended with status {process.returncode}: {said}".rstrip(": "))
    return output


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _SHOWN if key in cluster}
    if path := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info
