"""How long the command line takes to answer."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator
from functools import partial

from benchmarks.markdown import header

COMMANDS = {"(`python -c pass`)": ["-c", "pass"], "`cpushare --help`": ["-m", "cpushare", "--help"]}


def run() -> Iterator[str]:
    yield header("Command | Seconds, median of 9")
    for name, arguments in COMMANDS.items():
        once = partial(subprocess.run, [sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        yield f"| {name} | {statistics.median(timeit.repeat(once, repeat=9, number=1)):.2f} |"
