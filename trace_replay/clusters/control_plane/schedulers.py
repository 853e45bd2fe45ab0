"""A kube-scheduler as a child process, for any cluster."""

from pathlib import Path
from typing import Any

import yaml

from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.processes import Process, Processes, answers

DEFAULT_SCHEDULER = "default-scheduler"
CLIENT_QPS = 5000  # the defaults, 20 to 50 a second, would be what a replay measures
# Trades memory for the CPU that limits the pod rate. Unchecked, 150,000 pods took the API server past 21 GB.
GO_ENVIRONMENT = {"GOGC": "400", "GOMEMLIMIT": "10GiB"}


def stock_configuration(scheduler_name: str = DEFAULT_SCHEDULER) -> dict[str, Any]:
    """The default plugins, with the short backoff that cpushare's own kube-scheduler has."""
    return {
        "leaderElection": {"leaderElect": False},
        "podInitialBackoffSeconds": 1,
        "podMaxBackoffSeconds": 1,
        "profiles": [{"schedulerName": scheduler_name}],
    }


def start_scheduler(
    processes: Processes,
    name: str,
    configuration: dict[str, Any],
    kubeconfig: Path,
    hostname: str | None = None,
) -> Process:
    """Start one from a KubeSchedulerConfiguration, and wait until it is ready."""
    connection = {"qps": CLIENT_QPS, "burst": CLIENT_QPS, **configuration.get("clientConnection", {})}
    file = processes.directory / f"{name}.yaml"
    file.write_text(
        yaml.safe_dump(
            {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                **configuration,
                "clientConnection": connection | {"kubeconfig": str(kubeconfig)},
            }
        )
    )
    port = processes.free_port()
    command = [str(program("kube-scheduler")), f"--config={file}", *serving_flags(processes, port)]
    if hostname:  # it names itself in its Lease by the host's name, which replicas on one machine would share
        command = [
            "unshare",
            "--map-root-user",
            "--uts",
            "sh",
            "-c",
            'hostname "$0" && exec "$@"',
            hostname,
            *command,
        ]
    scheduler = processes.start(name, command, GO_ENVIRONMENT)
    scheduler.wait_until(lambda: answers(f"https://127.0.0.1:{port}/readyz", processes.tls.certificate))
    return scheduler


def serving_flags(processes: Processes, port: int) -> list[str]:
    return [
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={processes.tls.certificate}",
        f"--tls-private-key-file={processes.tls.key}",
    ]
