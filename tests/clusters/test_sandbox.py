import signal
import socket
import stat
import subprocess
import sys
import urllib.request

import psutil
import pytest
import yaml

from allocator.errors import UserError
from tests.support.cluster import a_pod, wait_for
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.clusters.sandbox import equal_nodes, sandbox

NODES = equal_nodes(1, 4000, 1024, 110)


def test_a_user_applies_pods_sees_shares_change_and_interrupts(tmp_path):
    kubeconfig = tmp_path / "new folder" / "kubeconfig"

    def kubectl(*arguments, stdin=None):
        command = [program("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout

    def shares():
        template = "{.items[*].status.containerStatuses[0].resources.requests.cpu}"
        return kubectl("get", "pods", f"--output=jsonpath={template}").split()

    with Processes() as processes:
        port = processes.free_port()
        options = ["--nodes=1", "--node-cores=4", f"--kubeconfig={kubeconfig}", f"--metrics-port={port}"]
        running = processes.start("sandbox", [sys.executable, "-m", "cpushare", "sandbox", *options])
        running.wait_until(kubeconfig.exists)
        assert stat.S_IMODE(kubeconfig.stat().st_mode) == 0o600

        with pytest.raises(UserError, match="still runs"), sandbox(NODES, kubeconfig, None, None):
            pass

        kubectl("create", "--validate=false", "--filename=-", stdin=yaml.safe_dump(a_pod("resident", "4")))
        wait_for(lambda: shares() == ["4"], shares, every=0.2)
        kubectl("create", "--validate=false", "--filename=-", stdin=yaml.safe_dump(a_pod("newcomer", "4")))
        wait_for(lambda: len(shares()) == 2, shares, every=0.2)
        assert "4" not in shares()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
            assert b"cpushare_" in metrics.read()

        children = psutil.Process(running.pid).children(recursive=True)
        (serve,) = (child for child in children if "serve" in child.cmdline())
        own_access = next(word for word in serve.cmdline() if word.startswith("--kubeconfig="))
        assert "system:serviceaccount:kube-system:cpushare" in kubectl("auth", "whoami", own_access)

        assert running.stop(signal.SIGINT) == 0, running.last_lines()
        assert not [child for child in children if child.is_running()]
        assert not kubeconfig.exists()


def test_someones_real_kubeconfig_is_never_overwritten(tmp_path):
    real = tmp_path / "config"
    real.write_text("current-context: production\n")
    with pytest.raises(UserError, match="is not a sandbox's"), sandbox(NODES, real, None, None):
        pass
    assert real.read_text() == "current-context: production\n"


def test_credentials_that_a_tool_adds_to_the_kubeconfig_outlive_the_sandbox(tmp_path):
    kubeconfig = tmp_path / "config"
    with sandbox(NODES, kubeconfig, None, None):
        add = "config", "set-credentials", "work", "--token=precious"
        subprocess.run([program("kubectl"), f"--kubeconfig={kubeconfig}", *add], check=True)
    assert "precious" in kubeconfig.read_text()


def test_a_port_in_use_is_named_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(UserError, match=f"port {port}: Address"),
            sandbox(NODES, tmp_path / "k", port, None),
        ):
            pass
