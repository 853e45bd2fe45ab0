"""cpushare and its kube-scheduler as child processes, with the chart's rights and configuration."""

import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from scheduler import manifests
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import Processes, answers
from trace_replay.clusters.control_plane.schedulers import start_scheduler


class Replica:
    """What one pod of the Deployment holds. With a `hostname` it elects; without, it is the only one."""

    def __init__(
        self,
        processes: Processes,
        kubeconfig: Path,
        *,
        namespace: str = names.DEFAULT_NAMESPACE,
        scheduler_name: str = names.SCHEDULER,
        config: Mapping[str, Any] | None = None,
        flags: Sequence[str] = (),
        metrics_port: int | None = None,
        hostname: str | None = None,
    ):
        name = f"cpushare-{len(processes.started)}"
        extender, webhook = (f"127.0.0.1:{processes.free_port()}" for _ in range(2))
        metrics = f"127.0.0.1:{metrics_port or processes.free_port()}"
        self.extender_url, self.metrics_url = f"http://{extender}", f"http://{metrics}"
        self.webhook_url = f"https://{webhook}"
        self.config_file = processes.directory / f"{name}.yaml"
        self.config_file.write_text(yaml.safe_dump({"version": 1, **(config or {})}))
        certificate = [f"--webhook-cert={processes.tls.certificate}", f"--webhook-key={processes.tls.key}"]
        command = [
            *(sys.executable, "-m", "cpushare", "serve"),
            f"--kubeconfig={kubeconfig}",
            f"--namespace={namespace}",
            f"--config={self.config_file}",
            f"--extender-address={extender}",
            f"--metrics-address={metrics}",
            f"--webhook-address={webhook}",
            *([] if "--webhook-self-signed" in flags else certificate),
            f"--hostname={hostname}" if hostname else "--standalone",
            *([f"--scheduler-name={scheduler_name}"] if scheduler_name != names.SCHEDULER else []),
            *flags,
        ]
        self.serve = processes.start(name, command)
        configuration = manifests.scheduler_config(
            self.extender_url, str(kubeconfig), elect=hostname is not None, namespace=namespace
        )
        configuration["profiles"][0]["schedulerName"] = scheduler_name
        self.scheduler = start_scheduler(
            processes, f"{name}-kube-scheduler", configuration, kubeconfig, hostname
        )

    @property
    def leading(self) -> bool:
        return answers(f"{self.metrics_url}/leader")

    def wait_until_ready(self) -> None:
        self.serve.wait_until(lambda: answers(f"{self.metrics_url}/readyz"))

    def wait_until_leading(self) -> None:
        self.serve.wait_until(lambda: self.leading)

    def check(self) -> None:
        self.serve.check()
        self.scheduler.check()

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.serve.stop(how)
        self.scheduler.stop(how)

    def start(self) -> None:
        self.serve.start()
        self.scheduler.start()


def grant_access(plane: ControlPlane) -> Path:
    """Create cpushare's ServiceAccount and roles, and return its kubeconfig."""
    plane.apply(*manifests.access_objects())
    return plane.service_account_kubeconfig(names.DEFAULT_NAMESPACE, manifests.ACCOUNT)


def install_webhook(plane: ControlPlane, *replicas: Replica) -> None:
    """Return once new pods are gated. There is no Service to spread calls, so each replica gets an entry."""
    authority = plane.tls.certificate.read_bytes()
    first, *others = (manifests.webhook_configuration(replica.webhook_url, authority) for replica in replicas)
    for index, other in enumerate(others):
        first["webhooks"] += [entry | {"name": f"{index}.{entry['name']}"} for entry in other["webhooks"]]
    plane.apply(first)
    spec = {"schedulerName": names.SCHEDULER, "containers": [{"name": "probe", "image": "probe"}]}
    probe = {"metadata": {"generateName": "probe-"}, "spec": spec}
    path = "/api/v1/namespaces/default/pods?dryRun=All"
    replicas[0].serve.wait_until(lambda: "schedulingGates" in plane.request("POST", path, probe)["spec"])
