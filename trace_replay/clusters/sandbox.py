"""A whole cluster to play with: a local control plane, virtual nodes, and cpushare."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import yaml

from allocator.errors import UserError
from scheduler.config import load_config
from trace_replay.clusters.control_plane.local import CLUSTER_NAME, ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.virtual.background import BackgroundKubelet
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies
from trace_replay.workload import Nodes


class Sandbox(NamedTuple):
    plane: ControlPlane
    kubelet: BackgroundKubelet
    replica: Replica

    def run_for_ever(self) -> NoReturn:
        """Or until a part of it fails."""
        while True:
            time.sleep(0.5)
            self.plane.processes.check()
            self.kubelet.check()


def equal_nodes(count: int, millicores: int, mebibytes: int, pods: int) -> Nodes:
    return Nodes(*(np.full(count, figure, np.int64) for figure in (millicores, mebibytes, pods)))


@contextmanager
def sandbox(
    nodes: Nodes, kubeconfig: Path, metrics_port: int | None, config: Path | None
) -> Iterator[Sandbox]:
    """`kubeconfig` exists from when all is ready until the end."""
    load_config(config)  # so that a mistake in it shows at once
    _check_port(metrics_port)
    _clear(kubeconfig)
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane())
        flags = [f"--config={config.absolute()}"] if config else []
        replica = Replica(plane.processes, grant_access(plane), flags=flags, metrics_port=metrics_port)
        kubelet = stack.enter_context(
            BackgroundKubelet(plane, VirtualNodes(nodes), Latencies(), measured=True)
        )
        replica.wait_until_leading()
        install_webhook(plane, replica)
        _clear(kubeconfig)
        stack.callback(lambda: kubeconfig.unlink() if _sandbox_port(kubeconfig) else None)
        _write_whole(kubeconfig, plane.kubeconfig.read_bytes())
        yield Sandbox(plane, kubelet, replica)


def _check_port(port: int | None) -> None:
    try:
        socket.create_server(("127.0.0.1", port or 0)).close()
    except OSError as error:
        raise UserError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error


def _clear(kubeconfig: Path) -> None:
    """Remove what a sandbox left when it was killed, but never anyone's real credentials."""
    kubeconfig.parent.mkdir(parents=True, exist_ok=True)
    if not kubeconfig.exists():
        return
    port = _sandbox_port(kubeconfig)
    if not port and not (kubeconfig.is_file() and not kubeconfig.read_bytes().strip()):
        raise UserError(f"{kubeconfig} exists and is not a sandbox's; give --kubeconfig another path")
    with socket.socket() as probe:
        if port and probe.connect_ex(("127.0.0.1", port)) == 0:
            raise UserError(f"the sandbox of {kubeconfig} still runs; give --kubeconfig another path")
    kubeconfig.unlink()


def _sandbox_port(kubeconfig: Path) -> int | None:
    """None unless the file is a sandbox's alone. Tools add credentials to whatever $KUBECONFIG names."""
    with suppress(yaml.YAMLError):
        match yaml.safe_load(kubeconfig.read_bytes()) if kubeconfig.is_file() else None:
            case {"clusters": [{"name": name, "cluster": {"server": str(server)}}], "users": [_]}:
                if name == CLUSTER_NAME and (found := re.fullmatch(r"https://127\.0\.0\.1:(\d+)", server)):
                    return int(found[1])
    return None


def _write_whole(path: Path, content: bytes) -> None:
    """Scripts wait for the file, so it must not appear half written."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.touch(mode=0o600)
    partial.write_bytes(content)
    partial.replace(path)
