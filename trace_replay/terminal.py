"""Run an experiment for someone at a terminal: a progress bar, the table, the files and an exit status."""

import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from allocator.errors import UserError
from trace_replay.experiment import Experiment
from trace_replay.results.files import write_results
from trace_replay.results.summary import Results, faults
from trace_replay.results.table import print_results

FAILED, INTERRUPTED = 1, 130
ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def replay(experiment: Experiment, out: Path, check: bool) -> int:
    _check_writable(out)
    errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    results, interrupted = None, False
    try:
        with (
            _on_signals(signal.default_int_handler),
            _progress(errors) as show,
            experiment.open_cluster() as cluster,
        ):
            results = experiment.prepare(cluster)
            experiment.run(cluster, results, show)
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
    with _on_signals(signal.SIG_IGN):  # a second Ctrl-C must not lose the runs either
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


@contextmanager
def _on_signals(handler: Any) -> Iterator[None]:
    """A hang-up that is ignored, as under nohup, stays so."""
    heeded = [one for one in ENDINGS if one != signal.SIGHUP or signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, handler) for one in heeded}
    try:
        yield
    finally:
        for one, usual in before.items():
            signal.signal(one, usual)


@contextmanager
def _progress(console: Console) -> Iterator[Callable[[int, int, float], None]]:
    """A bar on a terminal, and a line for each tenth in a log."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, told = bar.add_task("Preparing", total=None), 0

        def show(finished: int, runs: int, fraction: float) -> None:
            nonlocal told
            bar.update(task, description=f"{finished} of {runs} runs done", total=1, completed=fraction)
            if not console.is_terminal and int(fraction * 10) > told:
                told = int(fraction * 10)
                console.print(f"{fraction:.0%} of the pods have ended; {finished} of {runs} runs done")

        yield show


def _anything_ran(results: Results) -> bool:
    return any(len(case.runs) > 1 for cases in results.cases.values() for case in cases)


def _check_writable(out: Path) -> None:
    """Fail now, not after the runs."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"--out {out}: cannot write in {nearest}: {error.strerror}") from None
