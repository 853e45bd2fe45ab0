"""How figures are named, explained and written, in the terminal and in the report alike."""

from typing import NamedTuple

from trace_replay.results.summary import Document


class Column(NamedTuple):
    key: str
    title: str
    form: str
    meaning: str

    def text(self, figures: Document) -> str:
        value = figures[self.key]
        return "-" if value is None else format(value, self.form)

    def spread(self, figures: Document) -> str:
        spread = figures["spread"].get(self.key)
        return f"±{spread['std']:{self.form}}" if spread else ""


TIMES = (
    Column(
        "mean_jct_s", "Mean JCT", ",.1f", "Job completion time: seconds from arrival to the last pod's end."
    ),
    Column("delay_s", "Delay", "z,.1f", "Mean JCT minus that of an unlimited cluster."),
    Column("median_jct_s", "Median JCT", ",.1f", "Half of the jobs finish sooner."),
    Column("p99_jct_s", "p99 JCT", ",.0f", "99% of the jobs finish sooner."),
    Column("mean_slowdown", "Mean slowdown", ",.2f", "A job's JCT over its JCT on an unlimited cluster."),
    Column("worst_slowdown", "Worst slowdown", ",.1f", "The largest slowdown of any job."),
    Column(
        "mean_wait_s",
        "Wait",
        "z,.1f",
        "Seconds from a pod's creation to its binding, each job counting once.",
    ),
    Column("makespan_s", "Makespan", ",.0f", "Seconds from the first arrival to the last end."),
)
SHARES = (
    Column("utilisation", "CPU used", ".0%", "Of the cluster's cores, while jobs arrive."),
    Column(
        "committed", "CPU handed out", ".0%", "The shares of bound pods over the cores, while jobs arrive."
    ),
    Column(
        "utility",
        "Utility",
        ".3f",
        "The log utility of a job's shares, averaged from each pod's creation to its end: 0 while waiting, "
        "1 at the full request. It is assumed, not traced, and no baseline aims at it.",
    ),
    Column("fairness", "Fairness", ".3f", "Jain's index of 1 / slowdown: 1 when all jobs are slowed alike."),
    Column(
        "resizes_per_pod",
        "Resizes a pod",
        ".2f",
        "Calls of pods/resize, also before binding. Overcommit needs none if pods are submitted smaller.",
    ),
    Column("running_resizes", "Resizes when bound", ",d", "The calls that a kubelet had to carry out."),
    Column("mean_solve_gap", "Mean solve gap", ".2%", "How far a solve's utility is below its dual bound."),
    Column("worst_solve_gap", "Worst solve gap", ".2%", "The largest gap of any solve."),
    Column("capacity_violations", "Over capacity", ",d", "Writes that took a node over its capacity."),
)
COLUMNS = {column.key: column for column in TIMES + SHARES}


def label(name: str, figures: Document) -> str:
    return f"{name}:{figures['ratio']:g}" if figures["ratio"] and ":" not in name else name


def heading(load: Document) -> str:
    """The load and the size of what was replayed, with ranges where the seeds differ."""

    def span(key: str) -> str:
        values = [scenario[key] for scenario in load["scenarios"]]
        return "-".join(dict.fromkeys(f"{value:,.0f}" for value in (min(values), max(values))))

    seeds = [str(scenario["seed"]) for scenario in load["scenarios"]]
    missed = f" (asked: {load['load']:g})" * (abs(load["load_achieved"] - load["load"]) > 0.05 * load["load"])
    return (
        f"Load {load['load_achieved']:.2f}{missed}. {span('jobs')} jobs and {span('pods')} "
        f"pods, on {span('nodes')} nodes with {span('cores')} cores in all. "
        f"Seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}."
    )


def namespaces(load: Document) -> list[str]:
    """Those with the most jobs first."""
    jobs = {
        name: group["jobs"]
        for figures in load["policies"].values()
        for name, group in figures["by_namespace"].items()
    }
    return sorted(jobs, key=lambda name: (-jobs[name], name))


def notes(document: Document, every_seed: bool = True) -> list[str]:
    """What was left out, scaled or assumed. A note that holds everywhere stands once."""
    where: dict[str, list[tuple[float, int]]] = {}
    cases = [(load["load"], scenario) for load in document["loads"] for scenario in load["scenarios"]]
    for load, scenario in cases:
        for note in scenario["notes"]:
            where.setdefault(note, []).append((load, scenario["seed"]))
    lines = []
    for note, places in where.items():
        if every_seed or any(seed == cases[0][1]["seed"] for _, seed in places):
            loads, seeds = (dict.fromkeys(column) for column in zip(*places, strict=True))
            scope = []
            if len(loads) < len(document["loads"]):
                scope.append(f"load {', '.join(f'{load:g}' for load in loads)}")
            if len(seeds) < len(document["loads"][0]["scenarios"]):
                scope.append(f"seed {', '.join(map(str, seeds))}")
            lines.append(f"{'; '.join(scope).capitalize()}: {note}" if scope else note)
    if len(lines) < len(where):
        lines.append("The report has these notes for the other seeds.")
    for load in document["loads"]:
        for name, figures in load["policies"].items():
            prefix = f"{name} at load {load['load']:g}"
            lines += [f"{prefix}: {note}" for note in figures["notes"]]
            if len(figures["mean_jct_s_by_ratio"]) > 1:
                tried = figures["mean_jct_s_by_ratio"].items()
                means = ", ".join(f"{ratio}: {mean:.1f} s" for ratio, mean in tried if mean is not None)
                lines.append(f"{prefix} is shown at its best ratio ({means}).")
    return lines


def warnings(document: Document) -> list[str]:
    """Why the figures may not compare."""
    lines = list(document["errors"])
    if not document["complete"]:
        lines.append("Incomplete: only the runs that finished are shown.")
    for load in document["loads"]:
        for name, figures in load["policies"].items():
            prefix = f"{name} at load {load['load']:g}"
            if len(figures["seeds"]) < len(load["scenarios"]):
                lines.append(f"{prefix} has only {len(figures['seeds'])} of {len(load['scenarios'])} seeds.")
            if homeless := figures["pods_without_room"]:
                lines.append(
                    f"{prefix} never found room for {homeless:,} pods of services or unfinished jobs."
                )
            if unfinished := figures["jobs"] - figures["jobs_finished"]:
                lines.append(
                    f"{prefix} left {unfinished:,} of {figures['jobs']:,} jobs unfinished "
                    f"({figures['pods_failed']:,} pods failed). Its times count only the others."
                )
    return lines
