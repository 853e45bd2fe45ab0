"""`cpushare bench paper`: run the experiments, and write their data, plots and tables as each ends."""

import io
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from allocator.errors import UserError
from allocator.own_files import OwnFile
from allocator.paper.threads import threads_for
from benchmarks.paper import plots, tables
from benchmarks.paper.experiments import EXPERIMENTS
from benchmarks.paper.lab import BUDGETS, Lab, job_sizes

FORMAT_VERSION = 2


def run(
    budget: str,
    seeds: int | None,
    only: Sequence[str],
    trace: Path | None,
    sample: float,
    seed: int,
    out: Path,
) -> Iterator[str]:
    """Yields the report piece by piece."""
    for kind, names, known in ("budget", [budget], BUDGETS), ("experiment", only, EXPERIMENTS):
        for name in names:
            if name not in known:
                raise UserError(f"unknown {kind} {name!r}: choose from {', '.join(known)}")
    data = OwnFile(out / "paper.json", rb'\A\{"format_version": \d+, "budget": \{"name"')
    page = OwnFile(out / "paper.md", rb"\A# The CLSTM paper, regenerated\n\n- Job sizes")
    drawn = rb"Matplotlib" if data.path.exists() else rb"\A\Z"  # a plot is ours only beside our data
    pictures = {name: OwnFile(out / f"paper-{name}.png", drawn) for name in only or EXPERIMENTS}
    for file in data, page, *pictures.values():
        file.check()
    sizes = job_sizes(trace, sample, seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    lab = Lab(replace(BUDGETS[budget], seeds=seeds or BUDGETS[budget].seeds), sizes, seed, device)
    document: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "budget": {"name": budget, **asdict(lab.budget)},
        "source": {"trace": trace and str(trace), "sample": sample, "seed": seed, "jobs": len(sizes)},
        "device": "CPU" if device == "cpu" else torch.cuda.get_device_name(),
        "seconds": {},
        "experiments": {},
    }
    report = [tables.preamble(document)]
    yield report[0]
    for name, picture in pictures.items():
        began = time.perf_counter()
        with threads_for(lab.budget.batch_jobs), no_subnormals():
            result = document["experiments"][name] = EXPERIMENTS[name](lab)
        document["seconds"][name] = time.perf_counter() - began
        data.write(json.dumps(document))
        plots.draw(name, result).savefig(png := io.BytesIO(), dpi=90)
        picture.write(png.getvalue())
        section = tables.section(name, result)
        report += [section, f"![The {name} experiment](paper-{name}.png)\n"]
        page.write("\n".join(report))
        yield section
    yield f"Wrote {out / 'paper.md'}, with its plots and paper.json beside it."


@contextmanager
def no_subnormals() -> Iterator[None]:
    """Idle multipliers decay to subnormal numbers, which are slow on many CPUs."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
