"""Run as a script: containerd and a kubelet, in their own namespaces and cgroups, until the input closes.

    python kubelet_box.py FOLDER KUBELET

FOLDER holds containerd.toml, kubelet.yaml, kubeconfig and images/*.tar, and receives the logs. The network
namespace is the caller's. The kernel closes the pipe however the caller ends, so nothing outlives it.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

NODE_NAME = "real"
CGROUPS = Path("/sys/fs/cgroup")

# The kubelet would write these to the host's kernel. It finds them already set, in private files.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def own_cgroups():
    """This process's cgroup in each mounted v1 hierarchy, by the hierarchy's controllers."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = CGROUPS / controllers.removeprefix("name=")
        if controllers and (hierarchy / "cgroup.procs").exists():
            found[controllers] = hierarchy / path.lstrip("/")
    return found


def subtrees(folder):
    return [parent / folder.name for parent in own_cgroups().values()]


def contain(folder, kubelet):
    """Make the cgroups, run the node inside them, and remove them."""
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: None)  # the pipe alone ends us, so that the clean-up always runs
    caller, made = os.getppid(), subtrees(folder)

    def join():
        for cgroup in made:
            (cgroup / "cgroup.procs").write_text("0")

    try:
        for cgroup in made:
            cgroup.mkdir()
            for inherited in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup / inherited).exists():
                    (cgroup / inherited).write_text((cgroup.parent / inherited).read_text())
        namespaces = ["--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc", "--kill-child"]
        inside = [sys.executable, "-I", "-S", __file__, folder, kubelet]
        return subprocess.call(["unshare", *namespaces, "--propagation=private", *inside], preexec_fn=join)
    finally:
        for cgroup in made:
            for path, _, _ in os.walk(cgroup, topdown=False):
                remove_cgroup(Path(path))
        if os.getppid() != caller:  # it was killed, so it cannot
            shutil.rmtree(folder)


def remove_cgroup(cgroup):
    for _ in range(600):
        try:
            return cgroup.rmdir()
        except OSError:  # busy until its killed processes have gone
            time.sleep(0.05)
    cgroup.rmdir()


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def hide_the_host():
    hierarchies = list(own_cgroups())
    for private in ("/run", "/var/lib", "/var/log", CGROUPS):
        mount("-t", "tmpfs", "tmpfs", private)
    for controllers in hierarchies:  # mounted afresh, each has our subtree as its root
        target = CGROUPS / controllers.removeprefix("name=")
        target.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        mount("-t", "cgroup", "-o", options, "cgroup", target)
        if "," in controllers:
            for controller in controllers.split(","):
                (CGROUPS / controller).symlink_to(target)
    for name, value in KERNEL_SETTINGS.items():
        private = Path("/run", name.replace("/", "."))
        private.write_text(f"{value}\n")
        mount("--bind", private, f"/proc/sys/{name}")
    mount("--make-rshared", "/")
    subprocess.run(["hostname", NODE_NAME], check=True)


def run_node(folder, kubelet):
    """The namespace's first process: when it ends, the kernel ends every container."""

    def end_with_the_caller():
        sys.stdin.buffer.read()
        os._exit(0)

    def start(name, *command):
        with (folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    hide_the_host()
    containerd = start("containerd", "containerd", "--config", folder / "containerd.toml")
    while not Path("/run/containerd/containerd.sock").exists():
        if containerd.poll() is not None:
            return "containerd ended"
        time.sleep(0.02)
    for image in sorted(folder.glob("images/*.tar")):
        subprocess.run(["ctr", "--namespace=k8s.io", "images", "import", image], check=True)
    flags = [f"--config={folder}/kubelet.yaml", f"--kubeconfig={folder}/kubeconfig"]
    node = start("kubelet", kubelet, *flags, "--node-ip=10.244.0.1")
    while os.wait()[0] not in (containerd.pid, node.pid):  # also reaps the containers' orphans
        pass
    return "containerd or the kubelet ended"


if __name__ == "__main__":
    role = run_node if os.getpid() == 1 else contain
    status = role(Path(sys.argv[1]), sys.argv[2])
    if isinstance(status, str):
        print(status, flush=True)
    os._exit(1 if status else 0)  # a thread may still be reading standard input
