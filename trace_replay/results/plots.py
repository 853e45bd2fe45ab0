"""The report's plots, as SVG."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from trace_replay.results.measure import Measures
from trace_replay.results.summary import JOB_SIZES, Case, Document, Results, job_columns

# Okabe and Ito's palette, which colour-blind readers can tell apart, and two of Tol's.
COLOURS = ("#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#444444", "#56b4e9", "#332288", "#999933")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cpushare",
    "text.parse_math": False,  # a policy's name may hold a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}
PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")


class Series(NamedTuple):
    name: str
    colour: str
    figures: Document
    runs: list[tuple[Case, Measures]]


class Plot(NamedTuple):
    caption: str
    svg: str


def colours(policies: Iterable[str]) -> dict[str, str]:
    names = [name for name in policies if name != "unlimited"]
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}


def plots_of_load(results: Results, load: Document) -> Iterator[Plot]:
    best = results.best(load["load"])
    series = [
        Series(name, colour, load["policies"][name], results.finished(load["load"], best[name]))
        for name, colour in colours(results.policies).items()
        if name in best and load["policies"][name]["jobs_finished"]
    ]
    if not series:
        return
    seed = load["scenarios"][0]["seed"]
    first = [one for one in series if one.runs[0][0].scenario.seed == seed]
    yield _plot(
        "Delay against an unlimited cluster; a tick for each seed.", lambda axes: _delay(axes, series)
    )
    yield _plot("The fraction of jobs that are slowed more than this.", lambda axes: _slowdowns(axes, series))
    yield _plot("Mean slowdown by the size of the job.", lambda axes: _by_size(axes, series))
    if first:
        yield _plot(f"Pods waiting to be bound, seed {seed}.", lambda axes: _waiting(axes, first))
        yield _plot(f"CPU in use, seed {seed}.", lambda axes: _used(axes, first))
    if solving := [one for one in series if (one.figures["worst_solve_gap"] or 0) > 1e-6]:
        yield _plot("The fraction of solves with a wider gap than this.", lambda axes: _gaps(axes, solving))


def delay_by_load(results: Results, document: Document) -> Plot:
    def draw(axes: Axes) -> None:
        for name, colour in colours(results.policies).items():
            points = sorted(
                (load["load_achieved"], load["policies"][name]["delay_s"])
                for load in document["loads"]
                if load["policies"].get(name, {}).get("jobs_finished")
            )
            axes.plot(*np.reshape(points, (-1, 2)).T, "o-", color=colour)
        axes.set(xlabel="load", ylabel="delay, seconds")
        _from_zero_in_decades(axes, "y")

    return _plot("Delay against an unlimited cluster as the load grows.", draw)


def completion_by_nodes(sized: Document) -> str:
    """A file of its own, from the document that size.json holds."""
    ideal, within = sized["unlimited"]["mean_jct_s"], sized["within"]

    def draw(axes: Axes) -> None:
        axes.figure.set(size_inches=(8, 4.5), layout_engine="constrained")
        top = ideal * (1 + 3.2 * within)
        for name, colour in colours(sized["policies"]).items():
            found = sized["policies"][name]
            ran = [(one["nodes"], one["mean_jct_s"]) for one in found["tried"] if one["finished"]]
            label = f"{name}: {found['nodes']:,}" if found["nodes"] else name
            axes.plot(*np.reshape(ran, (-1, 2)).T, "o-", color=colour, markersize=3, label=label)
            hopeless = [one["nodes"] for one in found["tried"] if not one["finished"]]
            axes.plot(hopeless, [top] * len(hopeless), "^", color=colour, clip_on=False)
            if found["nodes"]:
                axes.plot(found["nodes"], found["mean_jct_s"], "o", color=colour, markersize=8)
        axes.plot([], [], "^", color="grey", label="given up as too slow")
        axes.axhline(
            ideal * (1 + within), color="grey", linestyle="--", label=f"unlimited + {100 * within:g}%"
        )
        least = sized["least"]["nodes"]
        axes.axvline(least, color="grey", linestyle=":", label=f"the least for any: {least:,}")
        axes.set(xlabel="nodes", ylabel="mean completion time, seconds", xlim=(0, None), ylim=(ideal, top))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    return _plot("", draw, title="cpushare size").svg


def _plot(caption: str, draw: Callable[[Axes], None], title: str | None = None) -> Plot:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(5.2, 3.1))
        figure.subplots_adjust(left=0.14, right=0.96, bottom=0.16, top=0.96)
        draw(figure.subplots())
        svg, unsaid = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=unsaid | ({"Title": title} if title else {}))
    text = svg.getvalue()
    return Plot(caption, text[text.index("<svg") :])


def _from_zero_in_decades(axes: Axes, which: str) -> None:
    getattr(axes, f"set_{which}scale")("symlog", linthresh=1, linscale=0.5)
    axis = getattr(axes, f"{which}axis")
    least, most = axis.get_data_interval()
    axes.set(**{f"{which}lim": (min(least, 0), 3 * max(most, 0.5))})
    axis.set_major_formatter(PLAIN)


def _delay(axes: Axes, series: list[Series]) -> None:
    for row, one in enumerate(series):
        delays = [seed["delay_s"] for seed in one.figures["seeds"] if seed["jobs_finished"]]
        axes.plot(sorted(delays), [row] * len(delays), "|-", color=one.colour, markersize=8, linewidth=1)
        axes.plot(one.figures["delay_s"], row, "o", color=one.colour, markersize=8)
        text = f"{one.figures['delay_s']:z,.1f}"
        axes.annotate(text, (max(delays), row), (8, 0), textcoords="offset points", va="center")
    axes.figure.subplots_adjust(left=0.27)
    axes.set_yticks(range(len(series)), [one.name[-20:] for one in series])
    axes.set(xlabel="seconds", ylim=(len(series) - 0.5, -0.5))
    _from_zero_in_decades(axes, "x")
    axes.grid(visible=False, axis="y")


def _tail(axes: Axes, values: np.ndarray, colour: str) -> None:
    fractions = np.geomspace(1, max(1 / len(values), 1e-4), 200)
    axes.plot(np.quantile(values, 1 - fractions), fractions, color=colour)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _plain_log(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(PLAIN)
    axis.set_minor_formatter(PLAIN if axis.get_data_interval()[1] < 10 else NullFormatter())


def _slowdowns(axes: Axes, series: list[Series]) -> None:
    for one in series:
        completion, ideal, _ = job_columns(one.runs)
        _tail(axes, (completion / ideal)[np.isfinite(completion)], one.colour)
    axes.set(xlabel="slowdown", ylabel="jobs")
    _plain_log(axes, "x")


def _gaps(axes: Axes, series: list[Series]) -> None:
    for one in series:
        _tail(axes, np.concatenate([run.solve_gaps for _, run in one.runs]), one.colour)
    axes.set(xlabel="gap to the dual bound", ylabel="solves")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))


def _by_size(axes: Axes, series: list[Series]) -> None:
    sizes = [size for size in JOB_SIZES if any(size in one.figures["by_job_size"] for one in series)]
    for one in series:
        slowdowns = [one.figures["by_job_size"].get(size, {}).get("mean_slowdown", np.nan) for size in sizes]
        axes.plot(sizes, slowdowns, "o-", color=one.colour, markersize=4)
    axes.set(xlabel="pods in the job", ylabel="mean slowdown")
    _plain_log(axes, "y")


def _timeline(axes: Axes, series: list[Series], level: str) -> None:
    for one in series:
        timeline = one.runs[0][1].timeline
        axes.plot(timeline.time, getattr(timeline, level), color=one.colour, linewidth=1.1)
    axes.axvline(series[0].runs[0][0].scenario.workload.window, color="grey", linestyle=":")
    axes.set(xlabel="seconds; arrivals end at the dotted line", xmargin=0)


def _waiting(axes: Axes, series: list[Series]) -> None:
    _timeline(axes, series, "waiting")
    axes.set(ylabel="pods", ylim=(0, None))
    axes.yaxis.set_major_formatter(PLAIN)


def _used(axes: Axes, series: list[Series]) -> None:
    _timeline(axes, series, "used")
    axes.set(ylabel="of all cores", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
