"""The policies side by side, in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trace_replay.results import columns
from trace_replay.results.summary import Document

SHOWN = {
    "mean_jct_s": "Mean\nJCT s",
    "delay_s": "Delay\ns",
    "p99_jct_s": "p99\nJCT s",
    "mean_slowdown": "Slow-\ndown",
    "utilisation": "CPU\nused",
    "resizes_per_pod": "Resizes\na pod",
    "capacity_violations": "Over\ncap.",
}


def print_results(document: Document, console: Console) -> None:
    for note in columns.notes(document, every_seed=False):
        console.print(Text(note, style="dim"), soft_wrap=True)
    for load in document["loads"]:
        console.print(Text(f"\n{columns.heading(load)}", style="bold"), soft_wrap=True)
        table = _table(load["policies"])
        # A narrow terminal must wrap the lines, not cut digits off the figures.
        table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
        console.print(table, crop=False)
    legend = "JCT: job completion time. Delay and slowdown are against an unlimited cluster."
    if len(document["loads"][0]["scenarios"]) > 1:
        legend += " ± is the standard deviation over seeds."
    console.print(Text(legend, style="dim"), soft_wrap=True)
    for warning in columns.warnings(document):
        console.print(Text(warning, style="bold red"), soft_wrap=True)


def _table(policies: Document) -> Table:
    table = Table("Policy", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False, pad_edge=False)
    for title in ("Jobs\ndone", *SHOWN.values()):
        table.add_column(title, justify="right")
    for name, figures in policies.items():
        cells = {key: columns.COLUMNS[key].text(figures) for key in SHOWN}
        cells["delay_s"] = f"{cells['delay_s']} {columns.COLUMNS['delay_s'].spread(figures)}".strip()
        done = "all" if figures["jobs_finished"] == figures["jobs"] else f"{figures['jobs_finished']:,}"
        style = "" if figures["baseline"] or name == "unlimited" else "bold"
        table.add_row(Text(columns.label(name, figures)), done, *cells.values(), style=style)
    return table
