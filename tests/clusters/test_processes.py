import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from allocator.errors import UserError
from trace_replay.clusters.control_plane.processes import Processes

PARENT = """
import time
from trace_replay.clusters.control_plane.processes import Processes
with Processes() as processes:
    processes.start("child", ["sh", "-c", "trap '' TERM INT; sleep 600 & echo up; wait"]).wait_until(
        lambda: (processes.directory / "child.log").read_text())
    print(processes.directory, flush=True)
    time.sleep(600)
"""


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_no_process_or_file_outlives_the_parent(ending):
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{PARENT}"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        directory = Path(parent.stdout.readline().strip())
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert len(descendants) == 3  # the keeper, the child and its child
        parent.send_signal(ending)
    deadline = time.monotonic() + 60
    while any(map(alive, descendants)) or directory.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_child_that_ends_before_it_is_ready_is_reported_with_its_last_words():
    with Processes() as processes:
        child = processes.start("server", ["sh", "-c", "echo no such flag; exit 3"])
        with pytest.raises(UserError, match="server ended with status 3:\nno such flag"):
            child.wait_until(lambda: False)
