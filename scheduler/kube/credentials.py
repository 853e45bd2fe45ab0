"""Where the API server is and who we are. The only module that imports `kubernetes`."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes.aio import client, config
from kubernetes.aio.client.rest import RESTClientObject

from allocator.errors import UserError


class Credentials(NamedTuple):
    server: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    certificates: tuple[bytes, ...]  # what `tls` was made from
    server_name: str | None
    proxy: str | None


async def load(kubeconfig: Path | str | None, context: str | None, last: Credentials | None) -> Credentials:
    """Read the kubeconfig (the argument, $KUBECONFIG, ~/.kube/config), or else the pod's ServiceAccount."""
    found = client.Configuration()
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    default = Path("~/.kube/config").expanduser()
    in_cluster = not path and not default.exists() and "KUBERNETES_SERVICE_HOST" in os.environ
    path = path or str(default)
    try:
        if in_cluster:
            config.load_incluster_config(found)
        elif any(Path(part).expanduser().is_file() for part in path.split(os.pathsep)):
            await config.load_kube_config(path, context, found, persist_config=False)
        else:
            raise UserError(f"there is no kubeconfig at {path}: name one with --kubeconfig or $KUBECONFIG")
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        certificates = tuple(Path(file).read_bytes() for file in files if file)
        # Connections are pooled by TLS context, so a new one is made only for new certificates.
        tls = last.tls if last and last.certificates == certificates else RESTClientObject(found).ssl_context
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
        raise UserError(f"cannot use {'the ServiceAccount' if in_cluster else path}: {error}") from error
    token = await found.get_api_key_with_prefix("BearerToken")
    headers = {"Authorization": token.strip()} if token else {}
    return Credentials(found.host, headers, tls, certificates, found.tls_server_name, found.proxy)
