"""Each experiment as a figure. Stars are the paper's published values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.paper import published
from benchmarks.paper.experiments import Result
from benchmarks.paper.tables import Point, at
from trace_replay.results.plots import COLOURS

STARS: dict[str, Any] = {"linestyle": "", "marker": "*", "markersize": 11, "color": "black", "label": "paper"}
ACCURACY, DEVIATION, VIOLATION = (
    "Mean relative accuracy",
    "Its standard deviation",
    "Mean violation / capacity",
)


def draw(name: str, result: Result) -> Figure:
    rows, columns, plot = PLOTS[name]
    figure = Figure(figsize=(3.6 * columns, 2.9 * rows), layout="constrained")
    panels = list(np.ravel(figure.subplots(rows, columns)))
    plot(result, *panels)
    for panel in panels:
        panel.grid(color="#e8e8e8")
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
        if panel.get_ylabel() == VIOLATION:
            panel.yaxis.set_major_formatter("{x:.2%}" if panel.get_yscale() == "log" else PercentFormatter(1))
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend(fontsize="small")
    return figure


def column(points: list[Point], key: str) -> np.ndarray:
    return np.array([point[key] for point in points])


def convergence(curve: str, result: Result, *panels: Axes) -> None:
    early, whole, timed, violation, gain, tail = panels
    for (name, run), colour in zip(result.items(), COLOURS, strict=False):
        course = partial(column, run["course"][1:])
        iteration, accuracy, deviation = course("iteration"), course("accuracy"), course("deviation")
        for panel, along in (early, iteration), (whole, iteration), (timed, course("seconds")):
            panel.plot(along, accuracy, color=colour, label=name)
        if name in ("CLSTM", "GDM"):  # four bands would hide each other
            early.fill_between(
                iteration, accuracy - deviation, accuracy + deviation, color=colour, alpha=0.12, lw=0
            )
        violation.plot(iteration, course("violation"), color=colour)
        gain.plot(iteration, course("gain"), color=colour)
        tail.plot(run["percentiles"], np.linspace(1, 0, 101), color=colour)
    paper = published.CONVERGENCE[curve]
    for panel in early, whole:
        panel.plot(list(paper.accuracy), list(paper.accuracy.values()), **STARS)
    tail.plot(paper.fifth_percentile, 0.95, **STARS)
    early.set(xlabel="Iterations", ylabel="Mean accuracy (bands: ± 1 s.d.)", xlim=(0, 100), ylim=(0, 1.03))
    whole.set(xlabel="Iterations", ylabel=ACCURACY, ylim=(0.8, 1.01))
    timed.set(xlabel="CPU seconds", ylabel=ACCURACY, xscale="log", ylim=(0, 1.03))
    violation.set(xlabel="Iterations", ylabel=VIOLATION, xscale="log", yscale="log", ylim=(1e-4, 1))
    gain.set(xlabel="Iterations", ylabel="Gain once cut to fit", xscale="log", ylim=(0.5, 1.01))
    tail.set(xlabel="Last relative accuracy", ylabel="Problems above it (CCDF)", xlim=(0.8, 1.003))


def projections(result: Result, boxes: Axes, close: Axes, violation: Axes) -> None:
    marks = {"whislo": 5, "q1": 25, "med": 50, "q3": 75, "whishi": 95}
    for panel, names in (boxes, list(result)), (close, list(published.PROJECTIONS_THAT_WORK)):
        stats = [{mark: result[name]["percentiles"][rank] for mark, rank in marks.items()} for name in names]
        panel.bxp(stats, showfliers=False)
        panel.set_xticks(range(1, len(names) + 1), names, fontsize=8)
        panel.set(ylabel="Accuracy, 5th to 95th percentile")
    (stars,) = boxes.plot([3, 4, 5], [published.PROJECTION_FIFTH_PERCENTILE] * 3, **STARS)
    stars.set_label("paper: 5th is above this")
    violation.bar(list(result), column(list(result.values()), "violation"), color=COLOURS[0])
    violation.tick_params("x", labelsize=8)
    violation.set(ylabel=VIOLATION, yscale="log")


def three_scores(panels: tuple[Axes, ...], xlabel: str, points: dict[str, list[Point]]) -> None:
    """The mean of each group of points, with a bar from its least to its most."""
    labels = {"accuracy": ACCURACY, "deviation": DEVIATION, "violation": VIOLATION}
    for panel, (key, ylabel) in zip(panels, labels.items(), strict=True):
        along, scores = list(map(int, points)), np.array([column(group, key) for group in points.values()])
        panel.plot(along, scores.mean(1), "o-", color=COLOURS[0], label="here")
        panel.vlines(along, scores.min(1), scores.max(1), color=COLOURS[0])
        panel.set(xlabel=xlabel, ylabel=ylabel)


def frames(result: Result, *panels: Axes) -> None:
    three_scores(panels, "K (bars: worst to best seed)", result)


def shift(result: Result, *panels: Axes) -> None:
    three_scores(panels, "Percent added to the range of μ", {key: [point] for key, point in result.items()})
    for place in 0, 1:
        panels[place].plot(list(published.SHIFT), [pair[place] for pair in published.SHIFT.values()], **STARS)


def sizes(result: Result, *panels: Axes) -> None:
    three_scores(
        panels, "Jobs (after 10 iterations)", {key: [at(course, 10)] for key, course in result.items()}
    )
    for place in 0, 1:
        panels[place].plot(list(published.SIZES), [size[place] for size in published.SIZES.values()], **STARS)


PLOTS: dict[str, tuple[int, int, Callable[..., None]]] = {
    "quadratic": (2, 3, partial(convergence, "quadratic")),
    "sigmoid": (2, 3, partial(convergence, "sigmoid")),
    "projections": (1, 3, projections),
    "frames": (1, 3, frames),
    "shift": (1, 3, shift),
    "sizes": (1, 3, sizes),
}
