"""Slow steps, which say what they are doing."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from allocator.errors import UserError

QUIET_SECONDS = 10.0  # between two lines of progress


class Step:
    def __init__(self, title: str) -> None:
        self.title = title
        self._began = self._told = time.monotonic()
        _say(f"{title} ...")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def progress(self, news: str) -> None:
        if time.monotonic() - self._told >= QUIET_SECONDS:
            self._told = time.monotonic()
            _say(f"  {self.seconds:3.0f} s  {news.strip()[:100]}")

    def failure(self, cause: str) -> UserError:
        return UserError(f"{self.title} failed: {cause}")

    def run(
        self, *command: str | Path, environment: Mapping[str, str] | None = None, undoing: bool = False
    ) -> None:
        """Ctrl-C ends the command with all that it started. One that is `undoing` goes on to its end."""
        with tempfile.NamedTemporaryFile() as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | dict(environment or {}),
                start_new_session=True,
            )
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(1)
                    output = Path(log.name).read_text(errors="replace").strip()
                    if child.returncode is not None:
                        break
                    self.progress(output.rpartition("\n")[2])
            finally:
                if child.poll() is None and not undoing:
                    os.killpg(child.pid, signal.SIGTERM)
                    child.wait()
        if child.returncode:
            name = Path(command[0]).name
            raise self.failure(f"{name} ended with status {child.returncode}:\n{output[-3000:]}")


def _say(line: str) -> None:
    with suppress(OSError):  # a terminal that was closed must not stop the cleaning up
        print(line, file=sys.stderr, flush=True)
