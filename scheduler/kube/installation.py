"""What a cluster must have for cpushare to start, and where cpushare keeps its own objects."""

import base64
import logging
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from allocator.errors import UserError
from scheduler import manifests
from scheduler.kube import MERGE_PATCH, ApiError, Client
from scheduler.support import names

log = logging.getLogger(__name__)

OLDEST = (1, 33)  # in-place resize is on by default from here
_RBAC = "/apis/rbac.authorization.k8s.io/v1"


async def check_version(client: Client) -> str:
    """The API server's version, or UserError if it cannot resize pods in place."""
    reported = await client.get("/version", dict)
    version = reported.get("gitVersion", "")
    binary = tuple(map(int, re.findall(r"\d+", version)[:2]))
    emulated = f"{reported.get('emulationMajor', '')}.{reported.get('emulationMinor', '')}"
    served = tuple(map(int, re.findall(r"\d+", emulated))) or binary
    if served != binary:
        version += f" (emulating {emulated})"
    if served < OLDEST:
        raise UserError(
            f"Kubernetes {version} is too old: cpushare needs in-place pod resize, which is on by default"
            f" from {OLDEST[0]}.{OLDEST[1]}"
        )
    if not any(found["name"] == "pods/resize" for found in (await client.get("/api/v1", dict))["resources"]):
        raise UserError(
            f"Kubernetes {version} does not offer in-place pod resize here: turn the feature gate"
            " InPlacePodVerticalScaling back on"
        )
    if served != binary:
        log.warning(
            "the API server emulates an older version, and a kube-scheduler that does not may never lead",
            extra={"remedy": f"set the chart's kubeScheduler.extraArgs to [--emulated-version={emulated}]"},
        )
    return version


async def find_namespace(client: Client, given: str | None) -> str:
    if namespace := given or os.environ.get("POD_NAMESPACE"):
        return namespace
    try:
        binding = await client.get(f"{_RBAC}/clusterrolebindings/{manifests.ACCOUNT}", dict)
    except ApiError as error:
        if error.status in (403, 404):
            return names.DEFAULT_NAMESPACE
        raise
    return (binding.get("subjects") or [{}])[0].get("namespace", names.DEFAULT_NAMESPACE)


async def check_namespace(client: Client, name: str | None) -> None:
    """A misspelt `--only-namespace` would otherwise look like one with nothing to do."""
    if name is None:
        return
    if not re.fullmatch(r"[a-z0-9-]{1,63}", name):
        raise UserError(f"--only-namespace takes the name of one namespace, not {name[:70]!r}")
    await client.request("GET", f"/api/v1/namespaces/{name}")


async def read_key(client: Client, namespace: str) -> bytes | None:
    """The key that seals `original-cpu`, if one was ever made."""
    return _key_of(await _read_secret(client, namespace))


async def read_or_make_key(
    client: Client, namespace: str, own: bytes | None = None, field: str = "key"
) -> bytes:
    """An empty Secret gets `own` back, or else a new key."""
    while not (key := _key_of(secret := await _read_secret(client, namespace), field)):
        data = {field: base64.b64encode(own or secrets.token_hex(32).encode()).decode()}
        path = f"/api/v1/namespaces/{namespace}/secrets"
        try:
            if secret:
                patch = {"metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]}, "data": data}
                await client.patch(f"{path}/{names.SEAL_SECRET}", patch, MERGE_PATCH)
            else:
                await client.post(path, {"metadata": {"name": names.SEAL_SECRET}, "data": data})
        except ApiError as error:
            if error.status in (403, 404):
                raise UserError(
                    f"cannot keep a key in the Secret {namespace}/{names.SEAL_SECRET}; install it empty,"
                    f" or name another namespace with --namespace: {error}"
                ) from None
            if error.status != 409:  # else the other replica was first
                raise
    return key


async def _read_secret(client: Client, namespace: str) -> dict:
    try:
        return await client.get(f"/api/v1/namespaces/{namespace}/secrets/{names.SEAL_SECRET}", dict)
    except ApiError as error:
        if error.status == 404:
            return {}
        raise


def _key_of(secret: dict, field: str = "key") -> bytes | None:
    return base64.b64decode(secret.get("data", {}).get(field, "")) or None


async def check_access(client: Client, namespace: str) -> None:
    """Refuse to start without a permission, which would otherwise show only as retries in the log."""
    rules = manifests.load("rbac")
    needed = [(rule, "") for rule in rules["read"] + rules["write"]]
    needed += [(rule, namespace) for rule in rules["namespaced"]]
    wanted = [
        {
            "namespace": where,
            "group": rule["apiGroups"][0],
            "verb": verb,
            "name": rule.get("resourceNames", [""])[0],
        }
        | dict(zip(("resource", "subresource"), resource.split("/"), strict=False))
        for rule, where in needed
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]

    async def allowed(attributes: dict[str, str]) -> bool:
        review = {"spec": {"resourceAttributes": attributes}}
        reply = await client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return msgspec.json.decode(reply)["status"]["allowed"]

    missing = [
        f"{found['verb']} {found['resource']}/{found.get('subresource', '')}".rstrip("/")
        for found in wanted
        if not await allowed(found)
    ]
    if missing:
        raise UserError(f"these credentials may not: {', '.join(missing)}")


async def check_read_access(client: Client) -> None:
    """The same for a dry run, which sends nothing but GETs."""
    for resource in ("pods", "nodes", "limitranges", "resourcequotas"):
        await client.request("GET", f"/api/v1/{resource}", query={"limit": 1})


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None) -> AsyncIterator[Client]:
    """A client for a command, for which a request that fails is the end."""
    try:
        async with Client(kubeconfig, context) as client:
            yield client
    except ApiError as error:
        raise UserError(f"the API server answered {error}" if error.status else str(error)) from None
