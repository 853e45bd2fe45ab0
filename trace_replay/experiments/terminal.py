"""Run an experiment for someone at a terminal: a progress bar, the table, the files and an exit status."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from allocator.errors import UserError
from trace_replay import memory
from trace_replay.experiments.experiment import Experiment
from trace_replay.experiments.signals import on_endings
from trace_replay.results.files import own_files, write_results
from trace_replay.results.summary import Results, faults
from trace_replay.results.table import print_results

FAILED, INTERRUPTED = 1, 130
SAVE_EVERY = 10.0  # seconds, at the least
SAVING = 0.05  # of the time, at the most

Show = Callable[[int, int, float], None]


def replay(experiment: Experiment, out: Path, check: bool) -> int:
    for file in own_files(out):
        file.check()
    errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    results, interrupted = None, False
    try:
        with on_endings(), memory.advising(), _progress(errors) as show:
            plan = experiment.plan()
            with experiment.open_cluster() as cluster:
                results = experiment.prepare(cluster, plan)
                experiment.run(cluster, results, _also_saving(show, results, out))
    except KeyboardInterrupt:
        interrupted = True
    except (UserError, OSError) as error:  # such as a cluster that would not be removed
        if results is None:
            raise
        results.errors.append(str(error))

    if results is None or ((interrupted or results.errors) and not _anything_ran(results)):
        # What an earlier replay left in `out` is worth more than an empty table.
        for failure in results.errors if results else ():
            errors.print(f"cpushare: {failure}")
        return INTERRUPTED if interrupted else FAILED

    console = Console(markup=False, highlight=False, emoji=False)
    with on_endings(signal.SIG_IGN), memory.advising():  # a second Ctrl-C must not lose the runs either
        document = results.document()
        try:
            write_results(results, document, out)
        finally:
            print_results(document, console)
    console.print(f"Wrote {out / 'report.html'}, with results.json and jobs.csv beside it.", soft_wrap=True)
    found = faults(document) if check else []
    for fault in found:
        errors.print(f"Check failed: {fault}")
    return INTERRUPTED if interrupted else FAILED if found or results.errors else 0


def _also_saving(show: Show, results: Results, out: Path) -> Show:
    """So that kill -9, or a lack of memory, does not lose hours of runs.

    It saves only as a run finishes, because a pause within a live run would change its times.
    """
    seen, due = 0, time.monotonic() + SAVE_EVERY

    def show_and_save(finished: int, runs: int, fraction: float) -> None:
        nonlocal seen, due
        show(finished, runs, fraction)
        if seen < finished < runs and (began := time.monotonic()) >= due and _anything_ran(results):
            with suppress(OSError, UserError):  # the last write reports it
                write_results(results, results.document(), out)
            due = began + max(SAVE_EVERY, (time.monotonic() - began) / SAVING)
        seen = finished

    return show_and_save


@contextmanager
def _progress(console: Console) -> Iterator[Show]:
    """A bar on a terminal, and a line for each tenth in a log."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, told = bar.add_task("Preparing", total=None), 0

        def show(finished: int, runs: int, fraction: float) -> None:
            nonlocal told
            bar.update(task, description=f"{finished} of {runs} runs done", total=1, completed=fraction)
            if not console.is_terminal and int(fraction * 10) > told:
                told = int(fraction * 10)
                line = f"{fraction:.0%} of the pods have ended; {finished} of {runs} runs done"
                with suppress(OSError):  # rich would exit if the log's reader has gone
                    print(line, file=sys.stderr)

        yield show


def _anything_ran(results: Results) -> bool:
    return any(len(case.runs) > 1 for cases in results.cases.values() for case in cases)
