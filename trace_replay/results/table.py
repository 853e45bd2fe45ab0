"""The policies side by side, in a terminal."""

from collections.abc import Iterable, Sequence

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
MOST_NAMESPACES, POLICIES_ABREAST = 10, 5
WIDEST_NAMESPACE = 24  # characters; a longer one goes on in the next line


def print_results(document: Document, console: Console) -> None:
    console.print(Text(document["conclusion"], style="bold"), soft_wrap=True)
    for load in document["loads"]:
        console.print(Text(f"\n{columns.heading(load)}", style="bold"), soft_wrap=True)
        titles = ("Policy", "Jobs\ndone", *SHOWN.values())
        print_table(console, titles, (_row(name, figures) for name, figures in load["policies"].items()))
        if len(names := columns.namespaces(load)) > 1:
            _print_namespaces(console, load["policies"], names)
    legend = "JCT: job completion time. Delay and slowdown are against an unlimited cluster."
    if len(document["loads"][0]["scenarios"]) > 1:
        legend += " ± is the standard deviation over seeds."
    for note in legend, *columns.notes(document, every_seed=False):
        console.print(Text(note, style="dim"), soft_wrap=True)
    for warning in columns.warnings(document):
        console.print(Text(warning, style="bold red"), soft_wrap=True)


def print_table(
    console: Console, titles: Sequence[str], rows: Iterable[Sequence[str]], widest_name: int | None = None
) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False, pad_edge=False)
    table.add_column(Text(titles[0]), max_width=widest_name, overflow="fold")
    for title in titles[1:]:
        table.add_column(Text(title), justify="right")
    for name, *cells in rows:
        table.add_row(Text("".join(filter(str.isprintable, name))), *cells)
    # A narrow terminal must wrap the lines, not cut digits off the figures.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False)


def _row(name: str, figures: Document) -> list[str]:
    cells = {key: columns.COLUMNS[key].text(figures) for key in SHOWN}
    cells["delay_s"] = f"{cells['delay_s']} {columns.COLUMNS['delay_s'].spread(figures)}".strip()
    done = "all" if figures["jobs_finished"] == figures["jobs"] else f"{figures['jobs_finished']:,}"
    return [columns.label(name, figures), done, *cells.values()]


def _print_namespaces(console: Console, policies: Document, names: list[str]) -> None:
    rest = f"; the report has {len(names) - MOST_NAMESPACES:,} more" * (len(names) > MOST_NAMESPACES)
    console.print(Text(f"\nMean JCT by namespace, in seconds{rest}.", style="bold"), soft_wrap=True)
    for first in range(0, len(policies), POLICIES_ABREAST):
        shown = list(policies)[first : first + POLICIES_ABREAST]
        groups, text = (
            [policies[policy]["by_namespace"] for policy in shown],
            columns.COLUMNS["mean_jct_s"].text,
        )
        rows = (
            [name, *(text(found[name]) if name in found else "-" for found in groups)]
            for name in names[:MOST_NAMESPACES]
        )
        titles = ["Namespace", *(policy.replace("-", "-\n") for policy in shown)]
        print_table(console, titles, rows, WIDEST_NAMESPACE)
