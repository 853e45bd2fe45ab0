"""Each experiment as Markdown: the measurements, then the paper's claims with a verdict on each."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import mean
from typing import Any

from benchmarks.paper import published
from benchmarks.paper.experiments import Result

Point = dict[str, float]  # one iterate's summary
Row = list[str]
ROUNDING = 0.005  # the paper gives two decimals
SUMMARY = ["Accuracy", "Deviation", "Violation", "Gain"]


def preamble(document: dict[str, Any]) -> str:
    budget, source = document["budget"], document["source"]
    main, side = (
        f"{budget[kind]['epochs']} epochs of {budget[kind]['epoch_iterations']:,} iterations"
        for kind in ("main", "side")
    )
    return (
        "# The CLSTM paper, regenerated\n\n"
        f"- Job sizes: {source['jobs']:,} from {source['trace'] or 'the synthetic workload'}, "
        f"half to train on and half to score on (seed {source['seed']}).\n"
        f"- Budget `{budget['name']}`: {main} for each curve's network and {side} for the others, "
        f"on {budget['batch']:,} problems an epoch. The paper: 50 epochs of 2,000 iterations, on 5,120.\n"
        f"- Scored against the global optimum on {budget['problems']:,} problems "
        f"({budget['side_problems']:,} from the projection functions on). "
        "Seconds are CPU time for all of them at once.\n"
        "- Accuracy is the paper's 1 - |f̂ - f| / |f|, floored at 0; an answer that breaks a constraint "
        "can score well. Violation is the worst constraint's excess, as a part of the capacity. "
        "Gain is the part of the possible gain that is left once the answer is cut to fit.\n"
        "- A baseline's brackets hold its learning rates for x and λ, then its momenta. "
        "GD and GDM are tuned for the last iteration, as in the paper; GDM, early for the first 100.\n"
        + (
            "- This budget trains too briefly for its verdicts to count.\n"
            if budget["name"] == "quick"
            else ""
        )
    )


def section(name: str, result: Result) -> str:
    title, tabulate = SECTIONS[name]
    rows, claims = tabulate(result)
    return f"## {title}\n\n{markdown(rows)}\n{markdown([['Claim', 'Paper', 'Here', 'Reproduced'], *claims])}"


def markdown(rows: list[Row]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def claim(what: str, paper: str, here: str, holds: bool) -> Row:
    return [what, paper, here, "yes" if holds else "**no**"]


def at_least(what: str, paper: float, here: float) -> Row:
    return claim(what, f"{paper:.2f}", f"{here:.3f}", here >= paper - ROUNDING)


def cells(point: Point) -> Row:
    accuracy, deviation, violation, gain = (point[column.lower()] for column in SUMMARY)
    return [f"{accuracy:.3f}", f"{deviation:.3f}", f"{violation:.2%}", f"{gain:.3f}"]


def at(course: list[Point], iteration: int) -> Point:
    return min(course, key=lambda point: abs(point["iteration"] - iteration))


def reaching(course: list[Point], accuracy: float) -> Point | None:
    return next((point for point in course if point["accuracy"] >= accuracy), None)


def when(point: Point | None) -> str:
    return (
        f"{point['iteration']} ({point['seconds']:.3f} s, {point['violation']:.1%} over)"
        if point
        else "never"
    )


def saving(what: str, paper: float, key: str, ours: Point | None, theirs: Point | None) -> Row:
    if not ours or not theirs or not theirs[key]:
        here = "CLSTM never reaches 0.90" if not ours else "no ratio: see above"
        return claim(what, f"{1 - paper:.2f}", here, ours is not None and theirs is None)
    ratio = ours[key] / theirs[key]
    return claim(what, f"{1 - paper:.2f}", f"{ratio:.2f}", ratio <= 1 - paper + ROUNDING)


def convergence(curve: str, result: Result) -> tuple[list[Row], list[Row]]:
    paper = published.CONVERGENCE[curve]
    rows = [
        [
            "Method",
            *(f"Accuracy, violation at {k:,}" for k in paper.accuracy),
            "Last gain",
            "Iterations to 0.90",
        ]
    ]
    for name, run in result.items():
        label = f"{name} ({', '.join(f'{rate:g}' for rate in run['rates'])})" if run["rates"] else name
        points = [at(run["course"], k) for k in paper.accuracy]
        scores = [f"{point['accuracy']:.3f}, {point['violation']:.2%}" for point in points]
        rows.append([label, *scores, f"{points[-1]['gain']:.3f}", when(reaching(run["course"], 0.9))])
    course = result["CLSTM"]["course"]
    claims = [
        at_least(f"Accuracy at {k:,}", goal, at(course, k)["accuracy"]) for k, goal in paper.accuracy.items()
    ]
    claims.append(
        at_least("5th percentile at the end", paper.fifth_percentile, result["CLSTM"]["percentiles"][5])
    )
    for baseline in "GDM", "GDM, early":
        race = reaching(course, 0.9), reaching(result[baseline]["course"], 0.9)
        claims.append(
            saving(
                f"Iterations to 0.90, over those of {baseline}", paper.fewer_iterations, "iteration", *race
            )
        )
        claims.append(saving(f"Time to 0.90, over that of {baseline}", paper.less_time, "seconds", *race))
    return rows, claims


def projections(result: Result) -> tuple[list[Row], list[Row]]:
    rows = [["Projection", *SUMMARY, "5th percentile"]]
    claims, least = [], published.PROJECTION_FIFTH_PERCENTILE
    for name, run in result.items():
        fifth, works = run["percentiles"][5], name in published.PROJECTIONS_THAT_WORK
        rows.append([name, *cells(run), f"{fifth:.3f}"])
        paper = f"above {least}" if works else "fails"
        claims.append(claim(f"5th percentile of {name}", paper, f"{fifth:.3f}", (fifth > least) == works))
    best, expected = (
        max(result, key=lambda name: result[name]["percentiles"][5]),
        published.PROJECTIONS_THAT_WORK[0],
    )
    return rows, [*claims, claim("The best by that", expected, best, best == expected)]


def averaged(points: Iterable[Point]) -> Point:
    points = list(points)
    return {key: mean(point[key] for point in points) for key in points[0]}


def frames(result: Result) -> tuple[list[Row], list[Row]]:
    rows = [["K", *SUMMARY, "Worst to best seed"]]
    for k, seeds in result.items():
        scores = [seed["accuracy"] for seed in seeds]
        rows.append([k, *cells(averaged(seeds)), f"{min(scores):.3f} to {max(scores):.3f}"])
    shortest, *longer = (averaged(seeds)["accuracy"] for seeds in result.values())
    spread = max(longer) - min(longer)
    return rows, [
        claim(
            "K = 10 against K = 20", "worse", f"{shortest:.3f} against {longer[0]:.3f}", shortest < longer[0]
        ),
        claim("Spread over K = 20 to 60", "slight (read as 0.02)", f"{spread:.3f}", spread <= 0.02),
    ]


def shift(result: Result) -> tuple[list[Row], list[Row]]:
    rows = [["Range of μ", *SUMMARY], *([f"+{percent}%", *cells(point)] for percent, point in result.items())]
    return rows, [
        at_least(f"Accuracy at +{percent}%", accuracy, result[str(percent)]["accuracy"])
        for percent, (accuracy, _) in published.SHIFT.items()
    ]


def sizes(result: Result) -> tuple[list[Row], list[Row]]:
    rows = [
        ["Jobs", "Accuracy at the start", *(f"{column} at 10" for column in SUMMARY), "Iterations to 0.97"]
    ]
    claims = []
    for jobs, course in result.items():
        paper, early, reached = published.SIZES[int(jobs)], at(course, 10), reaching(course, 0.97)
        here = when(reached) if reached else f"over {course[-1]['iteration']}"
        rows.append([jobs, f"{course[0]['accuracy']:.3f}", *cells(early), here])
        claims.append(
            claim(
                f"{jobs} jobs: accuracy ± deviation at 10; iterations to 0.97",
                f"{paper.accuracy:.2f} ± {paper.deviation:.2f}; {paper.iterations} ({paper.seconds} s)",
                f"{early['accuracy']:.2f} ± {early['deviation']:.2f}; {here}",
                early["accuracy"] >= paper.accuracy - ROUNDING
                and reached is not None
                and reached["iteration"] <= paper.iterations,
            )
        )
    return rows, claims


SECTIONS: dict[str, tuple[str, Callable[[Result], tuple[list[Row], list[Row]]]]] = {
    "quadratic": ("Quadratic curves (figures 2 and 3a)", partial(convergence, "quadratic")),
    "sigmoid": ("Sigmoid curves (figures 6 and 3b)", partial(convergence, "sigmoid")),
    "projections": ("Projection functions (figure 4)", projections),
    "frames": ("Frame length K (figure 5a and b)", frames),
    "shift": ("A wider range of μ than in training (figure 5c and d)", shift),
    "sizes": ("More jobs (Table I)", sizes),
}
