"""`cpushare solve` on files, and where its time goes."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from allocator.formats import records
from allocator.formats.answering import Answerer
from allocator.formats.jsonl import read_lines
from allocator.formats.streaming import Stream
from allocator.generating import generate
from allocator.solvers import solve_batch
from benchmarks import markdown
from benchmarks.inputs import as_dicts
from benchmarks.timing import best_seconds

JOBS = 10


def run(lines: int, seed: int) -> Iterator[str]:
    problems = generate("node-mixed", lines, JOBS, seed)
    written = as_dicts(problems, decimals=6)
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        path = Path(scratch, "problems.jsonl")
        solve = partial(
            subprocess.run,
            [sys.executable, "-m", "cpushare", "solve", str(path)],
            env=os.environ | {"NUMBA_CACHE_DIR": scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )
        yield markdown.header(f"`cpushare solve` on lines of {JOBS} mixed jobs | MB | Seconds")
        for turn, count in enumerate((1, lines // 10 or 1, lines)):
            size = f"{path.write_bytes(msgspec.json.Encoder().encode_lines(written[:count])) / 1e6:.0f}"
            if not turn:
                yield markdown.row("1, compiling the kernels", size, f"{timeit.timeit(solve, number=1):.1f}")
            yield markdown.row(f"{count:,}", size, f"{best_seconds(solve):.2f}")

        parsing = _cpu(lambda: (records.parse(text, records.ProblemSpec) for _, text in read_lines(path)))
        solving = _cpu(lambda: [solve_batch(problems)])
        whole = _cpu(lambda: Stream(Answerer()).answer(read_lines(path)))
        plain = _cpu(lambda: (json.loads(text) for _, text in read_lines(path)))
    yield "\n" + markdown.header(f"{lines:,} lines | CPU seconds")
    for label, seconds in (
        ("Reading and parsing", parsing),
        ("Solving", solving),
        ("Checking, making arrays and writing answers", whole - parsing - solving),
        ("(Reading and parsing with Python's `json`)", plain),
    ):
        yield markdown.row(label, f"{seconds:.2f}")


def _cpu(work: Callable[[], Iterable[object]]) -> float:
    return best_seconds(lambda: deque(work(), maxlen=0), time.process_time)
