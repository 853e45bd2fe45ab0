import os
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import Pods, wait_for
from tests.support.kubelet import RealNode, busybox_pod, private_network
from tests.support.kubelet_box import KERNEL_SETTINGS
from trace_replay.clusters.control_plane.local import ControlPlane

pytestmark = pytest.mark.kubelet

NAMESPACES = ("net", "mnt", "pid", "uts", "ipc", "cgroup")
KUBELET_FILES = ("/run/containerd", "/var/lib/kubelet", "/var/lib/cni", "/var/log/pods", "/opt/containerd")


def host():
    return {
        "settings": [Path("/proc/sys", name).read_text() for name in KERNEL_SETTINGS],
        "mounts": Path("/proc/self/mounts").read_text(),
        "name": os.uname().nodename,
        "files": [path for path in KUBELET_FILES if Path(path).exists()],
    }


def namespaces(pid):
    return {Path(f"/proc/{pid}/ns/{kind}").readlink() for kind in NAMESPACES}


def test_the_kubelet_shares_nothing_with_the_host_and_leaves_nothing_behind():
    before, hosts = host(), namespaces("thread-self")
    with private_network(), ControlPlane(default_scheduler=False) as plane:
        assert "default" not in subprocess.check_output(["ip", "route"], text=True)
        with RealNode(plane) as node:
            pods = Pods(plane)
            pods.submit(busybox_pod("left-running", "100m", nodeName=node.name))
            pods.wait_for_phase("left-running")
            inside = psutil.Process(node.pid).children(recursive=True)
            assert {"containerd", "kubelet", "sleep"} <= {process.name() for process in inside}
            (kubelet,) = (process for process in inside if process.name() == "kubelet")
            assert namespaces(kubelet.pid).isdisjoint(hosts)
            assert host() == before
    wait_for(lambda: not any(process.is_running() for process in inside), "the processes to end")
    assert not any(path.exists() for path in (node.folder, *node.cgroups))
    assert (host(), namespaces("thread-self")) == (before, hosts)
