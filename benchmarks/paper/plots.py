"""Each experiment as a figure. Stars are the paper's values; bands and bars span the seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.paper import published
from benchmarks.paper.cases import Run
from benchmarks.paper.experiments import Result
from benchmarks.paper.tables import scores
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


def courses(runs: list[Run], key: str) -> np.ndarray:
    """[seeds, iterations]"""
    return np.array([[point[key] for point in run["course"][1:]] for run in runs])


def band(panel: Axes, runs: list[Run], along: str, key: str, colour: str, label: str) -> None:
    x, y = courses(runs, along).mean(0), courses(runs, key)
    panel.plot(x, y.mean(0), color=colour, label=label)
    panel.fill_between(x, y.min(0), y.max(0), color=colour, alpha=0.2, lw=0)


def convergence(curve: str, result: Result, *panels: Axes) -> None:
    early, whole, timed, violation, gain, tail = panels
    methods = {name: runs for name, runs in result.items() if name != "SLSQP"}
    for (name, runs), colour in zip(methods.items(), COLOURS, strict=False):
        for panel, key in (early, "accuracy"), (whole, "accuracy"), (violation, "violation"), (gain, "gain"):
            band(panel, runs, "iteration", key, colour, name)
        band(timed, runs, "seconds", "accuracy", colour, name)
        tail.plot(np.mean([run["percentiles"] for run in runs], 0), np.linspace(1, 0, 101), color=colour)
    paper = published.CONVERGENCE[curve]
    for panel in early, whole:
        panel.plot(list(paper.accuracy), list(paper.accuracy.values()), **STARS)
    tail.plot(paper.fifth_percentile, 0.95, **STARS)
    early.set(xlabel="Iterations", ylabel=ACCURACY, xlim=(0, 100), ylim=(0, 1.03))
    whole.set(xlabel="Iterations", ylabel=ACCURACY, ylim=(0.8, 1.01))
    timed.set(xlabel="Seconds", ylabel=ACCURACY, xscale="log", ylim=(0, 1.03))
    violation.set(xlabel="Iterations", ylabel=VIOLATION, xscale="log", yscale="log", ylim=(1e-4, 1))
    gain.set(xlabel="Iterations", ylabel="Gain once cut to fit", xscale="log", ylim=(0.5, 1.01))
    tail.set(xlabel="Last relative accuracy", ylabel="Problems above it (CCDF)", xlim=(0.8, 1.003))


def projections(result: Result, boxes: Axes, close: Axes, violation: Axes) -> None:
    marks = {"whislo": 5, "q1": 25, "med": 50, "q3": 75, "whishi": 95}
    ranks = {name: np.mean([run["percentiles"] for run in runs], 0) for name, runs in result.items()}
    for panel, names in (boxes, list(result)), (close, list(published.PROJECTIONS_THAT_WORK)):
        panel.bxp(
            [{mark: ranks[name][rank] for mark, rank in marks.items()} for name in names], showfliers=False
        )
        panel.set_xticks(range(1, len(names) + 1), names, fontsize=8)
        panel.set(ylabel="Accuracy, 5th to 95th percentile")
    (stars,) = boxes.plot([3, 4, 5], [published.PROJECTION_FIFTH_PERCENTILE] * 3, **STARS)
    stars.set_label("paper: 5th is above this")
    heights = [np.mean(scores(runs, "violation")) for runs in result.values()]
    violation.bar(list(result), heights, color=COLOURS[0])
    violation.tick_params("x", labelsize=8)
    violation.set(ylabel=VIOLATION)


def last_scores(xlabel: str, result: Result, *panels: Axes) -> None:
    labels = {"accuracy": ACCURACY, "deviation": DEVIATION, "violation": VIOLATION}
    for panel, (key, ylabel) in zip(panels, labels.items(), strict=True):
        along, last = list(map(int, result)), np.array([scores(runs, key) for runs in result.values()])
        panel.plot(along, last.mean(1), "o-", color=COLOURS[0], label="here")
        panel.vlines(along, last.min(1), last.max(1), color=COLOURS[0])
        panel.set(xlabel=xlabel, ylabel=ylabel)


def shift(result: Result, *panels: Axes) -> None:
    last_scores("Percent added to the range of μ", result, *panels)
    for place in 0, 1:
        panels[place].plot(list(published.SHIFT), [pair[place] for pair in published.SHIFT.values()], **STARS)


def sizes(result: Result, *panels: Axes) -> None:
    above, below = panels[: len(result)], panels[len(result) :]
    for (jobs, methods), accuracy, violation in zip(result.items(), above, below, strict=True):
        for (name, runs), colour in zip(methods.items(), COLOURS, strict=False):
            band(accuracy, runs, "iteration", "accuracy", colour, name)
            band(violation, runs, "iteration", "violation", colour, name)
        paper = published.SIZES[int(jobs)]
        accuracy.plot([10, paper.iterations], [paper.accuracy, 0.97], **STARS)
        accuracy.set(title=f"{jobs} jobs", ylabel=ACCURACY, xscale="log", ylim=(0.5, 1.01))
        violation.set(xlabel="Iterations", ylabel=VIOLATION, xscale="log", yscale="log", ylim=(1e-4, 1))


PLOTS: dict[str, tuple[int, int, Callable[..., None]]] = {
    "quadratic": (2, 3, partial(convergence, "quadratic")),
    "sigmoid": (2, 3, partial(convergence, "sigmoid")),
    "projections": (1, 3, projections),
    "frames": (1, 3, partial(last_scores, "K")),
    "shift": (1, 3, shift),
    "sizes": (2, len(published.SIZES), sizes),
}
