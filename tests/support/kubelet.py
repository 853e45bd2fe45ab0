"""A real kubelet that runs real containers and leaves the host as it was.

with private_network(), ControlPlane() as plane, RealNode(plane) as node:
    plane.request("POST", "/api/v1/namespaces/default/pods", busybox_pod("a", cpu="500m"))
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support import kubelet_box
from tests.support.cluster import wait_for
from tests.support.kubelet_images import BUSYBOX, write_busybox
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.local import ApiError

CLONE_NEWNET = 0x40000000
GATEWAY = "10.244.0.1"
API_SERVICE = "10.96.0.1"
CNI_PLUGINS = Path("/usr/lib/cni")


def why_no_kubelet():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "a real kubelet needs root on Linux"
    needed = ("busybox", "containerd", "ctr", "ip", "runc", "unshare", CNI_PLUGINS / "bridge")
    if missing := [str(name) for name in needed if not shutil.which(name)]:
        return f"{', '.join(missing)} not installed: run .ci/install-kubelet"
    if not any("cpu" in controllers.split(",") for controllers in kubelet_box.own_cgroups()):
        return "the real kubelet is contained with cgroup v1, which this machine does not mount"
    if not all(os.access(cgroup, os.W_OK) for cgroup in kubelet_box.own_cgroups().values()):
        return "the cgroups are read-only"
    tried = subprocess.run(["unshare", "--net", "--mount", "--pid", "--cgroup", "true"], capture_output=True)
    return f"cannot make namespaces: {tried.stderr.decode().strip()}" if tried.returncode else None


@contextmanager
def private_network():
    """Move this thread, with the threads and processes that it starts, to a network with no route out."""
    if reason := why_no_kubelet():
        pytest.skip(reason)
    for name in ("etcd", "helm", "kubectl", "kubelet"):
        program(name)  # fetched while there is still a network
    libc = ctypes.CDLL(None, use_errno=True)

    def check(status):
        if status:
            raise OSError(ctypes.get_errno(), "cannot change the network namespace")

    with Path("/proc/thread-self/ns/net").open() as host:
        check(libc.unshare(CLONE_NEWNET))
        try:
            # Without an address of its own the bridge borrows a pod's, and changes it as pods come and go.
            commands = f"""
                link set lo up
                address add {API_SERVICE}/32 dev lo
                link add pods address 02:00:00:00:00:01 type bridge
                address add {GATEWAY}/16 dev pods
                link set pods up
            """
            subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
            yield
        finally:
            check(libc.setns(host.fileno(), CLONE_NEWNET))


def busybox_pod(name, cpu, script="exec sleep 2147483647", annotations=None, **spec):
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "resources": {"requests": {"cpu": cpu}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            **spec,
        },
    }


class RealNode:
    """A node with `millicores` allocatable. `images` are archives to import beside busybox."""

    name = kubelet_box.NODE_NAME

    def __init__(self, plane, millicores=1000, images=()):
        self.plane = plane
        self.millicores = millicores
        self._images = images

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cpushare-kubelet-")))
            self.cgroups = kubelet_box.subtrees(self.folder)
            self._write_files()
            command = [sys.executable, "-I", "-S", kubelet_box.__file__, self.folder, program("kubelet")]
            log = stack.enter_context((self.folder / "box.log").open("w"))
            self._box = stack.enter_context(  # leaving closes its input and waits
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
            )
            self.pid = self._box.pid
            wait_for(self._ready, "the node to be ready", seconds=400)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def cpu_seconds(self, pod):
        """What the pod has used so far, by the kernel's count."""
        return int(self._cgroup_file(pod, "cpuacct.usage")) / 1e9

    def kernel_millicores(self, pod):
        """The pod's weight in the kernel, as the request that gives it."""
        return int(self._cgroup_file(pod, "cpu.shares")) * 1000 / 1024

    def _cgroup_file(self, pod, name):
        pattern = f"kubepods/**/pod{pod['metadata']['uid']}/{name}"
        hierarchy = next(cgroup for cgroup in self.cgroups if (cgroup / name).exists())
        return next(hierarchy.glob(pattern)).read_text()

    def _ready(self):
        if self._box.poll() is not None:
            logs = [f"{log.name}:\n{log.read_text()[-3000:]}" for log in self.folder.glob("*.log")]
            pytest.fail("\n".join(["the node ended", *logs]))
        try:
            node = self.plane.request("GET", f"/api/v1/nodes/{self.name}")
        except ApiError:
            return False
        conditions = {condition["type"]: condition["status"] for condition in node["status"]["conditions"]}
        return conditions["Ready"] == "True" and not node["spec"].get("taints")

    def _write_files(self):
        folder = self.folder
        (folder / "images").mkdir()
        write_busybox(folder / "images/busybox.tar")
        for number, archive in enumerate(self._images):
            (folder / f"images/{number}.tar").symlink_to(archive)
        shutil.copy(self.plane.kubeconfig, folder / "kubeconfig")
        (folder / "cni").mkdir()
        (folder / "cni/pods.conflist").write_text(json.dumps(POD_NETWORK))
        (folder / "containerd.toml").write_text(CONTAINERD.format(cni=folder / "cni"))
        reserved = {"systemReserved": {"cpu": f"{os.cpu_count() * 1000 - self.millicores}m"}}
        (folder / "kubelet.yaml").write_text(yaml.safe_dump(KUBELET | reserved))


POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "ipam": {
                "type": "host-local",
                "subnet": "10.244.0.0/16",
                "routes": [{"dst": f"{API_SERVICE}/32", "gw": GATEWAY}],
            },
        }
    ],
}

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{{{ bin_dir = "{CNI_PLUGINS}", conf_dir = "{{cni}}" }}}}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": GATEWAY,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "evictionHard": dict.fromkeys(("memory.available", "nodefs.available", "imagefs.available"), "0%"),
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}
