"""What a deployment must give cpushare. The Helm chart reads the same three YAML files."""

import base64
from importlib.resources import files
from typing import Any

import yaml

from scheduler.support import names

ACCOUNT = "cpushare"
_RBAC = "rbac.authorization.k8s.io"


def load(name: str) -> dict[str, Any]:
    """One of `kube-scheduler`, `webhook` and `rbac`."""
    return yaml.safe_load(files(__name__).joinpath(f"{name}.yaml").read_text())


def scheduler_config(
    extender_url: str, kubeconfig: str, *, elect: bool = True, namespace: str = names.DEFAULT_NAMESPACE
) -> dict[str, Any]:
    """A KubeSchedulerConfiguration. Without `elect`, run `serve --standalone`."""
    config = load("kube-scheduler")
    config["clientConnection"]["kubeconfig"] = kubeconfig
    config["leaderElection"] |= {"leaderElect": elect, "resourceNamespace": namespace}
    config["extenders"][0]["urlPrefix"] = extender_url
    return config


def webhook_configuration(url: str, authority: bytes) -> dict[str, Any]:
    """`url` is like https://127.0.0.1:9443, and `authority` is the PEM that signed its certificate."""
    entries, bundle = load("webhook")["webhooks"], base64.b64encode(authority).decode()
    for entry in entries:
        entry["clientConfig"] = {"url": url + entry["clientConfig"]["service"]["path"], "caBundle": bundle}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": names.SCHEDULER},
        "webhooks": entries,
    }


def access_objects(namespace: str = names.DEFAULT_NAMESPACE) -> list[dict[str, Any]]:
    """The ServiceAccount `cpushare`, its roles and bindings, and the empty Secret."""
    rules = load("rbac")
    here = {"name": ACCOUNT, "namespace": namespace}

    def rbac(kind: str, metadata: dict[str, str], **body: Any) -> dict[str, Any]:
        return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, **body}

    def binding(kind: str, metadata: dict[str, str], role: str) -> dict[str, Any]:
        reference = {"apiGroup": _RBAC, "kind": kind, "name": role}
        return rbac(
            f"{kind}Binding", metadata, roleRef=reference, subjects=[{"kind": "ServiceAccount", **here}]
        )

    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": here},
        {"apiVersion": "v1", "kind": "Secret", "metadata": here | {"name": names.SEAL_SECRET}},
        rbac("ClusterRole", {"name": ACCOUNT}, rules=rules["read"] + rules["write"]),
        rbac("Role", here, rules=rules["namespaced"]),
        binding("ClusterRole", {"name": ACCOUNT}, ACCOUNT),
        binding("Role", here, ACCOUNT),
        *(binding("ClusterRole", {"name": f"{ACCOUNT}:{role}"}, role) for role in rules["kubeScheduler"]),
    ]
