"""The answer of `cpushare size`, at a terminal and in its files."""

import json
import signal
from pathlib import Path

from rich.console import Console
from rich.text import Text

from allocator.own_files import OwnFile
from trace_replay import memory
from trace_replay.experiments.experiment import Experiment
from trace_replay.experiments.signals import on_endings
from trace_replay.experiments.sizing import Sizing
from trace_replay.experiments.sizing.trial import Trial
from trace_replay.experiments.terminal import FAILED, INTERRUPTED
from trace_replay.results import columns, table
from trace_replay.results.conclusion import protagonist
from trace_replay.results.summary import Document

RESOURCES = {"cpu": "CPU", "memory": "memory", "pods": "the pod limit"}
MOSTLY = 0.8
SHOWN = ("mean_jct_s", "p99_jct_s", "worst_slowdown")


def size(experiment: Experiment, within: float, price: float | None, out: Path) -> int:
    figures = OwnFile(out / "size.json", rb'\A\{\s*"format_version": \d+,\s*"within":')
    plot = OwnFile(out / "size.svg", rb"<title>cpushare size")
    figures.check()
    plot.check()
    progress = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def tell(policy: str, trial: Trial) -> None:
        verdict = "enough" if trial.passes else "too few"
        progress.print(f"{policy} on {_nodes(trial.nodes)}: {verdict}", style="dim")

    sizing, interrupted = None, False
    try:
        with on_endings(), memory.advising():
            sizing = Sizing(experiment, within, price)
            sizing.run(tell)
    except KeyboardInterrupt:
        interrupted = True
    if sizing is None or not any(search.trials for search in sizing.searches.values()):
        for error in sizing.errors if sizing else ():
            progress.print(f"cpushare: {error}")
        return INTERRUPTED if interrupted else FAILED

    from trace_replay.results import plots  # matplotlib takes half a second to load

    console = Console(markup=False, highlight=False, emoji=False)
    with on_endings(signal.SIG_IGN):
        document = sizing.document()
        document["conclusion"] = conclusion(document)
        try:
            figures.write(json.dumps(document, indent=1, allow_nan=False) + "\n")
            plot.write(plots.completion_by_nodes(document))
        finally:
            _print(document, console)
    console.print(f"Wrote {figures.path} and {plot.path}.", soft_wrap=True)
    return INTERRUPTED if interrupted else FAILED if sizing.errors else 0


def conclusion(document: Document) -> str:
    """Two sentences: how many nodes, and why."""
    sized = {name: found for name, found in document["policies"].items() if found["nodes"]}
    aim = f"mean completion time within {100 * document['within']:g}% of an unlimited cluster's"
    aim += _scope(document)
    least = f"No scheduler could do with fewer than {_nodes(document['least']['nodes'])}."
    if not sized:
        return f"No cluster that was tried keeps {aim}. {least}"
    name = protagonist(sized, "nodes")
    own, rivals = sized[name], [other for other in sized if other != name and sized[other]["baseline"]]
    first = f"To keep {aim}, {name} needs {_nodes(own['nodes'])}"
    if not rivals:
        return f"{first}. {least}"
    best = min(rivals, key=lambda rival: sized[rival]["nodes"])
    usual = "stock" if "stock" in rivals else best
    saved = sized[usual]["nodes"] - own["nodes"]
    first += f" where {usual} needs {sized[usual]['nodes']:,}"
    if saved > 0:
        first += f": {saved / sized[usual]['nodes']:.0%} fewer"
        if document["node_price"]:
            first += f", which saves {sized[usual]['cost_per_month'] - own['cost_per_month']:,.0f} a month"
    if own["baseline"]:
        return f"{first}. {least}"
    if saved <= 0:
        return f"{first}. So {name} would not help here: {_hindrance(document, own)}."
    limit = f"what binds it is {RESOURCES[own['binds']]}"
    if own["binds"] != "cpu":
        limit += ", which no resize frees"
    if best == usual:
        return f"{first}. With that many, {limit}."
    return f"{first}. The best baseline, {best}, needs {sized[best]['nodes']:,}; as for {name}, {limit}."


def _scope(document: Document) -> str:
    """Nodes for a part of the work must not pass for nodes for all of it."""
    setup, parts = document["setup"], []
    if setup["sample"] < 1 or setup["max_pods"]:
        parts.append(
            "for a sample of "
            + ("the jobs" if setup["max_pods"] else f"{100 * setup['sample']:g}% of the jobs")
        )
    if left := document["jobs_too_large"]:
        parts.append(
            f"without the {left:,} of {left + document['unlimited']['jobs']:,} jobs that fit no node"
        )
    return f" ({', '.join(parts)})" if parts else ""


def _hindrance(document: Document, own: Document) -> str:
    cpu = document["requested_cpu"]
    if own["binds"] != "cpu":
        return f"{RESOURCES[own['binds']]} binds before CPU does, and only CPU is resized"
    if cpu["fixed"] >= MOSTLY:
        return f"{cpu['fixed']:.0%} of the requested CPU is fixed, and cannot be resized"
    if cpu["used"] >= MOSTLY:
        return f"pods use, or are assumed to use, {cpu['used']:.0%} of the CPU that they request"
    if own["nodes"] <= document["least"]["nodes"]:
        return "no scheduler could do with fewer nodes"
    return (
        f"with {cpu['used']:.0%} of the requested CPU in use and {cpu['fixed']:.0%} fixed, "
        "what can be lent does not add up to a node"
    )


def _nodes(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"


def _print(document: Document, console: Console) -> None:
    console.print(Text(f"{document['conclusion']}\n", style="bold"), soft_wrap=True)
    money = ["Cost a\nmonth"] if document["node_price"] else []
    titles = ("Policy", "Nodes", *money, "Mean\nJCT s", "p99\nJCT s", "Worst\nslowdown", "Binds")
    rows, warnings = [], list(document["errors"])

    def row(name: str, found: Document) -> list[str]:
        cost = [f"{found['cost_per_month']:,.0f}" if found.get("cost_per_month") else "-"] * len(money)
        times = [columns.COLUMNS[key].text(found) if key in found else "-" for key in SHOWN]
        binds = found.get("binds", "-") + (f" {found['full'][found['binds']]:.0%}" if "full" in found else "")
        return [name, f"{found['nodes']:,}" if found.get("nodes") else "-", *cost, *times, binds]

    for name, found in sorted(document["policies"].items(), key=lambda item: item[1]["nodes"] or 1e9):
        rows.append(row(columns.label(name, found) if found["nodes"] else name, found))
        warnings += [f"{name}: {note}" for note in found.get("notes", ())]
        if not found["nodes"]:
            warnings.append(f"{name} has no answer: it needs more than {_nodes(found['too_few'])}.")
    rows += [row("any, at the least", document["least"]), row("unlimited", document["unlimited"])]
    table.print_table(console, titles, rows)
    legend = "JCT: job completion time. Binds: the fullest resource while pods wait, or else at the peak."
    first, *others = document["scenarios"]
    for note in legend, *first["notes"], *["size.json has these notes for the other seeds."] * bool(others):
        console.print(Text(note, style="dim"), soft_wrap=True)
    if not document["complete"]:
        warnings.append("Incomplete: only the searches that finished have an answer.")
    for warning in warnings:
        console.print(Text(warning, style="bold red"), soft_wrap=True)
