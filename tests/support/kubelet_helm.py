"""Helm, against a control plane of the tests'."""

import os
import subprocess

from deploy.render import CHART, NAMESPACE
from trace_replay.clusters.binaries import program

# With no kube-proxy, the API server must call a webhook at its endpoints, never at its Service's address.
CALL_ENDPOINTS = ["--enable-aggregator-routing=true"]


def helm(plane, verb, *arguments, chart=CHART):
    """Output and errors, as one text, in `.stdout`."""
    chart = [chart] if verb in ("install", "upgrade") else []
    command = [program("helm"), verb, "cpushare", *chart, f"--namespace={NAMESPACE}", *arguments]
    environment = os.environ | {
        "KUBECONFIG": str(plane.kubeconfig),
        "KUBECACHEDIR": f"{plane.directory}/cache",
    }
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def must_helm(*arguments, **options):
    done = helm(*arguments, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def create_restricted_namespace(plane):
    """cpushare's, admitting only pods that meet Kubernetes' strictest security standard."""
    plane.create_namespace(NAMESPACE)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.request("PATCH", f"/api/v1/namespaces/{NAMESPACE}", {"metadata": {"labels": labels}})


def installed(plane):
    """Every object of the chart's, as KIND/NAME."""
    kinds = (
        "clusterrolebindings,clusterroles,configmaps,deployments,flowschemas,jobs,mutatingwebhookconfigurations,"
        "poddisruptionbudgets,priorityclasses,rolebindings,roles,secrets,serviceaccounts,services"
    )
    return set(
        plane.kubectl("get", kinds, "-A", "-l", "app.kubernetes.io/name=cpushare", "-o", "name").split()
    )


def mounted_file(deployment, name):
    """As the kubelet would write it into the volume `config`, from the pod alone."""
    template = deployment["spec"]["template"]
    (volume,) = (found for found in template["spec"]["volumes"] if found["name"] == "config")
    (item,) = (found for found in volume["downwardAPI"]["items"] if found["path"] == name)
    return template["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
