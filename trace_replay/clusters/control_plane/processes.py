"""Child processes, their ports and their files, none of which outlives this process."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

import urllib3

from allocator.errors import UserError
from trace_replay.clusters.control_plane.certificates import KeyPair, loopback_key_pair

START_SECONDS = 300.0  # only a hung process takes this long, even on a crowded machine


def wait_for(ready: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        if time.monotonic() > deadline:
            raise UserError(f"waited {START_SECONDS:.0f} s for {what}")
        time.sleep(0.05)


def answers(url: str, authority: Path | None = None) -> bool:
    """Whether a GET succeeds."""
    try:
        with urllib3.PoolManager(ca_certs=authority and str(authority), retries=False, timeout=10) as http:
            return http.request("GET", url).status == 200
    except urllib3.exceptions.HTTPError:
        return False


class Process:
    """One child, which can be ended and started again. Its output goes to `log`."""

    def __init__(self, name: str, command: list[str], log: Path, group: int, environment: Mapping[str, str]):
        self.name = name
        self.command = command
        self.log = log
        self._group = group
        self._environment = os.environ | dict(environment)
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                process_group=self._group,
            )

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        """Send the signal, wait for the end, and return the exit status."""
        self._child.send_signal(how)
        return self._child.wait()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def check(self) -> None:
        if not self.running:
            raise UserError(f"{self.name} ended with status {self._child.returncode}:\n{self.last_lines()}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        try:
            wait_for(lambda: not self.running or ready(), f"{self.name} to be ready")
        except UserError as error:
            raise UserError(f"{error}:\n{self.last_lines()}") from None
        self.check()

    def last_lines(self, count: int = 20) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-count:])


class Processes:
    """A process group and a private folder. Ctrl-C reaches only the parent, which ends the group."""

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="cpushare-"))
        self.started: list[Process] = []
        self._ports = ExitStack()
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.communicate()
        for process in self.started:
            process.stop()
        self._ports.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    @cached_property
    def tls(self) -> KeyPair:
        """For the children's servers."""
        return loopback_key_pair(self.directory, "server")

    def check(self) -> None:
        """Raise if any child has ended."""
        for process in self.started:
            process.check()

    def start(
        self, name: str, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> Process:
        log = self.directory / f"{name}.log"
        process = Process(name, list(map(str, command)), log, self._keeper.pid, environment or {})
        self.started.append(process)
        return process

    def free_port(self) -> int:
        """A loopback port for a server that sets SO_REUSEADDR, as Go's and asyncio's do."""
        holder = self._ports.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":  # on Linux the holder keeps the port ours, also across a server's restart
            holder.close()
        return port
