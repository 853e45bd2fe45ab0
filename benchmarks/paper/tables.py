"""Each experiment as Markdown: the measurements, then the paper's claims with a verdict on each."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from benchmarks.paper import published
from benchmarks.paper.cases import Point, Run
from benchmarks.paper.experiments import AUGMENTED, PUBLISHED, Result

Row = list[str]
ROUNDING = 0.005  # the paper gives two decimals
SETTLED = 0.01  # the most violation that counts as none
SLIGHT = 0.02  # our reading of the paper's "slight fluctuation"
FORMS = {"accuracy": ".3f", "deviation": ".3f", "violation": ".2%", "gain": ".3f"}
SUMMARY = [key.capitalize() for key in FORMS]
CLAIMS, CLAIMS_OF_BOTH = ["Claim", "Paper", "Holds"], ["Claim", "Paper", "As published", "Augmented"]


def preamble(document: dict[str, Any]) -> str:
    budget, source = document["budget"], document["source"]
    quadratic, sigmoid = (
        f"{budget[curve]['epochs']} epochs of {budget[curve]['epoch_iterations']:,} iterations"
        for curve in ("quadratic", "sigmoid")
    )
    return (
        "# The CLSTM paper, regenerated\n\n"
        f"- Job sizes: {source['jobs']:,} from {source['trace'] or 'the synthetic workload'}, "
        f"half to train on and half to score on (seed {source['seed']}).\n"
        f"- Budget `{budget['name']}`: {quadratic} on quadratics and {sigmoid} on sigmoids, times "
        f"{budget['longer']} for the method as published in figures 2, 3 and 6. An epoch has "
        f"{budget['batch']:,} problems or {budget['batch_jobs']:,} jobs, whichever is less. "
        "The paper: 50 epochs of 2,000 iterations, on 5,120 problems.\n"
        f"- Seeds: {budget['seeds']}. A figure is their mean, with the least and the most in brackets. "
        "A claim holds if it does for every seed.\n"
        f"- Scored against the global optimum, on {budget['problems']:,} problems or "
        f"{budget['scored_jobs']:,} jobs. The end is after {budget['iterations']:,} iterations. "
        f"Seconds are for all problems at once, on the {document['device']}.\n"
        "- Accuracy is the paper's 1 - |f̂ - f| / |f|, floored at 0; an answer that breaks a constraint "
        "can score well. Violation is the worst constraint's excess, as a part of the capacity. "
        "Gain is the part of the possible gain that is left once the answer is cut to fit.\n"
        "- A baseline's brackets hold its learning rates for x and λ, then its momenta. "
        "GD and GDM are tuned for the last iteration, as in the paper; the others for the first 100.\n"
        + (
            "- This budget trains too briefly for its verdicts to count.\n"
            if budget["name"] == "quick"
            else ""
        )
    )


def section(name: str, result: Result) -> str:
    title, tabulate = SECTIONS[name]
    return f"## {title}\n\n" + "\n".join(map(markdown, tabulate(result)))


def markdown(rows: list[Row]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def spread(values: Sequence[float], form: str = ".3f") -> str:
    mean, least, most = (
        format(value, form) if math.isfinite(value) else "never"
        for value in (fmean(values), min(values), max(values))
    )
    return mean if least == most else f"{mean} ({least} to {most})"


def verdict(values: Sequence[float], holds: Callable[[float], bool], form: str = ".3f") -> str:
    """`values` has one for each seed."""
    held = sum(map(holds, values))
    word = "yes" if held == len(values) else f"**{held} of {len(values)} seeds**" if held else "**no**"
    return f"{word}: {spread(values, form)}"


def at_least(paper: float, values: Sequence[float]) -> str:
    return verdict(values, lambda value: value >= paper - ROUNDING)


def at(run: Run, iteration: float = math.inf) -> Point:
    """The last point that is not after this iteration."""
    return next(point for point in reversed(run["course"]) if point["iteration"] <= iteration)


def scores(runs: list[Run], key: str, iteration: float = math.inf) -> list[float]:
    return [at(run, iteration)[key] for run in runs]


def cell(runs: list[Run], key: str, iteration: float = math.inf) -> str:
    return spread(scores(runs, key, iteration), FORMS[key])


def fifths(runs: list[Run]) -> list[float]:
    return [run["percentiles"][5] for run in runs]


def reaching(runs: list[Run], accuracy: float, key: str = "iteration") -> list[float]:
    """When each first reaches this accuracy."""
    return [next((p[key] for p in run["course"] if p["accuracy"] >= accuracy), math.inf) for run in runs]


def saving(paper: float, ours: list[float], theirs: float) -> str:
    ratios = [cost / theirs if theirs and cost < math.inf else math.inf for cost in ours]
    return verdict(ratios, lambda ratio: ratio <= 1 - paper + ROUNDING, ".2f")


def label(name: str, runs: list[Run]) -> str:
    return f"{name} ({', '.join(f'{rate:g}' for rate in runs[0]['rates'])})" if "rates" in runs[0] else name


def convergence(curve: str, result: Result) -> list[list[Row]]:
    paper, methods = published.CONVERGENCE[curve], dict(result)
    local = methods.pop("SLSQP")
    columns = [(key, k) for k in paper.accuracy for key in ("accuracy", "violation")]
    header = [f"{key.capitalize()} at {k:,}" for key, k in columns]
    rows = [["Method", *header, "Last gain", "Iterations to 0.90", "Seconds"]]
    for name, runs in methods.items():
        speed = spread(reaching(runs, 0.9), ".0f"), spread(reaching(runs, 0.9, "seconds"))
        rows.append([label(name, runs), *(cell(runs, *each) for each in columns), cell(runs, "gain"), *speed])

    both, claims = (result[PUBLISHED], result[AUGMENTED]), [CLAIMS_OF_BOTH]
    for k, goal in paper.accuracy.items():
        verdicts = (at_least(goal, scores(runs, "accuracy", k)) for runs in both)
        claims.append([f"Accuracy at {k:,}", f"{goal:.2f}", *verdicts])
    verdicts = (at_least(paper.fifth_percentile, fifths(runs)) for runs in both)
    claims.append(["5th percentile at the end", f"{paper.fifth_percentile:.2f}", *verdicts])
    for baseline in "GDM", "GDM, early":
        for key, saved in ("iteration", paper.fewer_iterations), ("seconds", paper.less_time):
            (theirs,) = reaching(result[baseline], 0.9, key)
            verdicts = (saving(saved, reaching(runs, 0.9, key), theirs) for runs in both)
            what = "Time" if key == "seconds" else "Iterations"
            claims.append([f"{what} to 0.90, as a part of that of {baseline}", f"{1 - saved:.2f}", *verdicts])
    reference = ["SLSQP, from the same starts", *(format(local[key], form) for key, form in FORMS.items())]
    return [rows, [["A local solver", *SUMMARY], reference], claims]


def summaries(heading: str, result: Result) -> list[Row]:
    rows = (
        [name, *(cell(runs, key) for key in FORMS), spread(fifths(runs))] for name, runs in result.items()
    )
    return [[heading, *SUMMARY, "5th percentile"], *rows]


def projections(result: Result) -> list[list[Row]]:
    least, claims = published.PROJECTION_FIFTH_PERCENTILE, [CLAIMS]
    for name, runs in result.items():
        if name in published.PROJECTIONS_THAT_WORK:
            paper, holds = f"above {least}", verdict(fifths(runs), lambda fifth: fifth > least)
        else:
            paper, holds = "fails", verdict(fifths(runs), lambda fifth: fifth <= least)
        claims.append([f"5th percentile of {name}", paper, holds])
    by_seed = zip(*(fifths(result[name]) for name in published.PROJECTIONS_THAT_WORK), strict=True)
    leads = verdict([best - max(others) for best, *others in by_seed], lambda lead: lead > 0, "+.3f")
    return [summaries("Projection", result), [*claims, ["The lead of power-2 in that", "above 0", leads]]]


def frames(result: Result) -> list[list[Row]]:
    by_seed = list(zip(*(scores(runs, "accuracy") for runs in result.values()), strict=True))
    losses = [twenty - ten for ten, twenty, *_ in by_seed]
    ranges = [max(longer) - min(longer) for _, *longer in by_seed]
    claims = [
        ["Accuracy lost at K = 10, against 20", f"some (over {ROUNDING})", verdict(losses, ROUNDING.__lt__)],
        ["Its range over K = 20 to 60", f"slight (up to {SLIGHT})", verdict(ranges, SLIGHT.__ge__)],
    ]
    return [summaries("K", result), [CLAIMS, *claims]]


def shift(result: Result) -> list[list[Row]]:
    claims = (
        [f"Accuracy at +{percent}%", f"{goal:.2f}", at_least(goal, scores(result[str(percent)], "accuracy"))]
        for percent, (goal, _) in published.SHIFT.items()
    )
    return [summaries("Percent added to the range of μ", result), [CLAIMS, *claims]]


def sizes(result: Result) -> list[list[Row]]:
    moments = {"at 10": 10, "at 70": 70, "at the end": math.inf}
    columns = [(key, moment) for moment in moments for key in ("accuracy", "violation", "gain")]
    rows = [["Jobs", "Method", "Start", *(f"{key.capitalize()} {moment}" for key, moment in columns)]]
    claims = [CLAIMS_OF_BOTH]
    for jobs, methods in result.items():
        for name, runs in methods.items():
            cells = (cell(runs, key, moments[moment]) for key, moment in columns)
            rows.append([jobs, label(name, runs), cell(runs, "accuracy", 0), *cells])
        paper = published.SIZES[int(jobs)]
        verdicts = zip(*(size_verdicts(paper, methods[name]) for name in (PUBLISHED, AUGMENTED)), strict=True)
        stated = {
            "accuracy at 10": f"{paper.accuracy:.2f}",
            "its deviation": f"{paper.deviation:.2f}",
            f"accuracy at {paper.iterations}": "0.97",
            "accuracy at the end": f"{published.LAST_SIGMOID_ACCURACY:.2f}",
            "violation at the end": f"not given (under {SETTLED:.0%})",
        }
        for (what, figure), pair in zip(stated.items(), verdicts, strict=True):
            claims.append([f"{jobs} jobs: {what}", figure, *pair])
    return [rows, claims]


def size_verdicts(paper: published.Size, runs: list[Run]) -> Row:
    return [
        at_least(paper.accuracy, scores(runs, "accuracy", 10)),
        verdict(scores(runs, "deviation", 10), lambda deviation: deviation <= paper.deviation + ROUNDING),
        at_least(0.97, scores(runs, "accuracy", paper.iterations)),  # an earlier overshoot may cross 0.97 too
        at_least(published.LAST_SIGMOID_ACCURACY, scores(runs, "accuracy")),
        verdict(scores(runs, "violation"), lambda violation: violation < SETTLED, ".2%"),
    ]


SECTIONS: dict[str, tuple[str, Callable[[Result], list[list[Row]]]]] = {
    "quadratic": ("Quadratic curves (figures 2 and 3a)", partial(convergence, "quadratic")),
    "sigmoid": ("Sigmoid curves (figures 6 and 3b)", partial(convergence, "sigmoid")),
    "projections": ("Projection functions (figure 4)", projections),
    "frames": ("Frame length K (figure 5a and b)", frames),
    "shift": ("A wider range of μ than in training (figure 5c and d)", shift),
    "sizes": ("More jobs (Table I)", sizes),
}
