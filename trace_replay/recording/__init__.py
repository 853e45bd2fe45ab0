"""`cpushare record`: a cluster's workload as a CSV file of pods, by watching or from Prometheus."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from scheduler.config import Config
from trace_replay.experiments.signals import on_endings
from trace_replay.recording.history import History
from trace_replay.recording.prometheus import Prometheus, seconds_in
from trace_replay.recording.sheets import Recording
from trace_replay.recording.watching import watch


def by_watching(
    recording: Recording, config: Config, kubeconfig: Path | None, context: str | None, seconds: float | None
) -> None:
    """For so many seconds, or until Ctrl-C."""

    async def run() -> None:
        until, loop = asyncio.Event(), asyncio.get_running_loop()
        with on_endings(lambda *_: loop.call_soon_threadsafe(until.set)):
            await watch(recording, kubeconfig, context, until, seconds, config.measured_use_seconds)

    asyncio.run(run())


def from_prometheus(
    recording: Recording, config: Config, url: str, since: str, labels: Sequence[str]
) -> None:
    history = History(Prometheus(url, labels, os.environ.get("PROMETHEUS_TOKEN")), recording, config)
    console = Console(stderr=True)
    with on_endings(), Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=1)
        history.record(seconds_in(since), lambda part: bar.update(task, completed=part))
