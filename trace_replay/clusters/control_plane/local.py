"""A real Kubernetes control plane, as processes on loopback."""

import base64
import json
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import urllib3
import yaml

from allocator.errors import UserError
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.certificates import loopback_key_pair
from trace_replay.clusters.control_plane.processes import Process, Processes
from trace_replay.clusters.control_plane.schedulers import (
    CLIENT_QPS,
    GO_ENVIRONMENT,
    serving_flags,
    start_scheduler,
    stock_configuration,
)

Manifest = dict[str, Any]

CLUSTER_NAME = "cpushare-local"
SERVICES, API_SERVICE = "10.96.0.0/24", "10.96.0.1"  # pods on a real node find the API server here


class ApiError(Exception):
    def __init__(self, status: int, message: str):
        super().__init__(f"{status}: {message}")
        self.status = status


class ControlPlane:
    """etcd and kube-apiserver, with kube-controller-manager and the default scheduler unless turned off.

    with ControlPlane() as plane:
        plane.kubectl("get", "namespaces")
    """

    def __init__(
        self,
        *,
        controller_manager: bool = True,
        default_scheduler: bool = True,
        api_server_flags: Sequence[str] = (),
        etcd: Path | None = None,
    ):
        self._etcd_program = etcd
        self._with_controller_manager = controller_manager
        self._with_default_scheduler = default_scheduler
        self._api_server_flags = api_server_flags

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.processes = stack.enter_context(Processes())
            self.directory = self.processes.directory
            self.tls = self.processes.tls = loopback_key_pair(self.directory, "server", API_SERVICE)
            self._token = secrets.token_hex(16)
            self._http = stack.enter_context(
                urllib3.PoolManager(ca_certs=str(self.tls.certificate), retries=False, timeout=60, maxsize=8)
            )
            self._start_api_server()
            if self._with_controller_manager:
                controllers = self._start_controller_manager()
            else:
                self.create_namespace("default")
            if self._with_default_scheduler:
                self.start_scheduler("default-scheduler", stock_configuration())
            if self._with_controller_manager:
                account = "/api/v1/namespaces/default/serviceaccounts/default"
                controllers.wait_until(lambda: self._has(account))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def request(self, method: str, path: str, body: Any = None, content_type: str | None = None) -> Any:
        """One call as the administrator. A PATCH is a strategic merge by default."""
        usual = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        reply = self._http.request(
            method,
            self.url + path,
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": content_type or usual},
        )
        if reply.status >= 400:
            raise ApiError(reply.status, reply.data.decode())
        return reply.json() if "json" in reply.headers.get("Content-Type", "") else reply.data.decode()

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        cache = self.directory / "kubectl"
        command = [str(program("kubectl")), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]
        done = subprocess.run([*command, *arguments], input=stdin or "", capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def apply(self, *manifests: Manifest) -> None:
        self.kubectl("apply", "--validate=false", "--filename=-", stdin=yaml.safe_dump_all(manifests))

    def create_namespace(self, name: str) -> None:
        """The namespace and its default ServiceAccount, without which pods are refused. Either may exist."""
        for path, made in (("namespaces", name), (f"namespaces/{name}/serviceaccounts", "default")):
            try:
                self.request("POST", f"/api/v1/{path}", {"metadata": {"name": made}})
            except ApiError as error:
                if error.status != 409:
                    raise

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """A kubeconfig that has only the rights of this ServiceAccount, which must exist."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        issued = self.request("POST", path, {"spec": {"expirationSeconds": 365 * 86400}})
        return self._write_kubeconfig(f"{namespace}.{name}", issued["status"]["token"], namespace)

    def start_scheduler(self, name: str, configuration: Manifest, kubeconfig: Path | None = None) -> Process:
        return start_scheduler(self.processes, name, configuration, kubeconfig or self.kubeconfig)

    def stop_api_server(self) -> None:
        """Kill the API server, as a crash would. etcd keeps every object."""
        self.api_server.stop()

    def start_api_server(self) -> None:
        self.api_server.start()
        self._wait_for_api_server()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def _has(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return True

    def _start_api_server(self) -> None:
        program("kube-apiserver")  # fetch before anything runs
        # Client certificates keep the machine's other users out of etcd.
        tls = self.etcd_tls = loopback_key_pair(self.directory, "etcd")
        clients, peers = (f"https://127.0.0.1:{self.processes.free_port()}" for _ in range(2))
        etcd: dict[str, object] = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
            "heartbeat-interval": 20,  # a lone member need not wait a second to elect itself
            "election-timeout": 100,
        }
        for side in ("", "peer-"):
            etcd[f"{side}client-cert-auth"] = "true"
            etcd[f"{side}trusted-ca-file"] = etcd[f"{side}cert-file"] = tls.certificate
            etcd[f"{side}key-file"] = tls.key
        self.etcd, self.etcd_url = self._start("etcd", etcd, path=self._etcd_program), clients

        port = self.processes.free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.kubeconfig = self._write_kubeconfig("admin", self._token, "default")
        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        signing_key = loopback_key_pair(self.directory, "service-accounts").key
        flags = {
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "etcd-servers": clients,
            "etcd-cafile": tls.certificate,
            "etcd-certfile": tls.certificate,
            "etcd-keyfile": tls.key,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-key-file": signing_key,
            "service-account-signing-key-file": signing_key,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-cluster-ip-range": SERVICES,
        }
        self.api_server = self._start(
            "kube-apiserver", flags, *serving_flags(self.processes, port), *self._api_server_flags
        )
        self._wait_for_api_server()

    def _wait_for_api_server(self) -> None:
        def ready() -> bool:
            self.etcd.check()
            return self._has("/readyz")

        self.api_server.wait_until(ready)

    def _start_controller_manager(self) -> Process:
        flags = {
            "kubeconfig": self.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "root-ca-file": self.tls.certificate,
            "flex-volume-plugin-dir": self.directory / "volume-plugins",  # else it makes one in /usr/libexec
            "kube-api-qps": CLIENT_QPS,
            "kube-api-burst": CLIENT_QPS,
        }
        return self._start("kube-controller-manager", flags)

    def _start(
        self, binary: str, flags: Mapping[str, object], *more: str, path: Path | None = None
    ) -> Process:
        command = [
            str(path or program(binary)),
            *(f"--{flag}={value}" for flag, value in flags.items()),
            *more,
        ]
        return self.processes.start(binary, command, GO_ENVIRONMENT)

    def _write_kubeconfig(self, user: str, token: str, namespace: str) -> Path:
        authority = base64.b64encode(self.tls.certificate.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        context = {"cluster": CLUSTER_NAME, "user": user, "namespace": namespace}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CLUSTER_NAME, "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": CLUSTER_NAME, "context": context}],
            "current-context": CLUSTER_NAME,
        }
        path = self.directory / f"{user}.kubeconfig"
        path.write_text(yaml.safe_dump(kubeconfig))
        return path
