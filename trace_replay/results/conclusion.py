"""Who won, by how much, and whether that is more than noise."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

Document = dict[str, Any]
CONFIDENCE = 0.95
LEVEL = 0.0005  # a smaller difference would print as 0.0%
CHANCE = 0.05  # of a mean completion time, between two runs of policies that are equally good


def protagonist(policies: Document, key: str) -> str:
    """The policy that a conclusion is about: cpushare, else the user's own, else the best baseline."""
    return min(
        policies, key=lambda name: (name != "cpushare", policies[name]["baseline"], policies[name][key])
    )


def compare(own: Document, rival: Document) -> Document:
    """One mean completion time over another, with Student's interval for the seeds' logarithms of it."""
    theirs = {seed["seed"]: seed["mean_jct_s"] for seed in rival["seeds"]}
    logs = np.log(
        [seed["mean_jct_s"] / theirs[seed["seed"]] for seed in own["seeds"] if seed["seed"] in theirs]
    )
    found = {"ratio": own["mean_jct_s"] / rival["mean_jct_s"], "seeds": len(logs)}
    if len(logs) < 2:
        return found | {"interval": None, "within_noise": None}
    margin = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * logs.std(ddof=1) / np.sqrt(len(logs))
    low, high = np.exp([logs.mean() - margin, logs.mean() + margin]).tolist()
    return found | {"interval": [low, high], "within_noise": low <= 1 <= high}


def may_be_chance(own: Document, rival: Document) -> bool:
    found = compare(own, rival)
    return found["within_noise"] if found["interval"] else abs(found["ratio"] - 1) <= CHANCE


def comparable(policies: Document) -> Document:
    """Only those that finished every job: the others' means leave out the slowest."""
    return {
        name: figures
        for name, figures in policies.items()
        if name != "unlimited" and figures["jobs_finished"] == figures["jobs"]
    }


def conclusion(load: Document) -> str:
    """Two sentences: against stock, and against the best baseline."""
    policies, place = comparable(load["policies"]), f"At load {load['load_achieved']:.2f}"
    if not policies:
        return f"{place}, no policy finished every job. So there is nothing to compare."
    name = protagonist(policies, "mean_jct_s")
    own = policies[name]
    first = f"{place}, the mean job takes {own['mean_jct_s']:,.1f} s under {name}"
    rivals = sorted(own["against"], key=lambda rival: policies[rival]["mean_jct_s"])

    def against(rival: str, title: str = "") -> str:
        found = own["against"][rival]
        change = found["ratio"] - 1
        words = (
            "the same as"
            if abs(change) < LEVEL
            else f"{abs(change):.1%} {'less' if change < 0 else 'more'} than"
        )
        text = f"{words} under {title}{rival}{',' * bool(title)} at {policies[rival]['mean_jct_s']:,.1f} s"
        if found["interval"] is None:
            return text
        low, high = (f"{ratio - 1:+z.1%}" for ratio in found["interval"])
        noise = "within the noise: " * found["within_noise"]
        return f"{text} ({noise}{CONFIDENCE:.0%} interval {low} to {high} over {found['seeds']} paired seeds)"

    lone = "; one seed cannot show how much of that is noise" * (len(own["seeds"]) < 2)
    if stuck := [other for other in load["policies"] if other not in (*policies, "unlimited")]:
        lone += f"; {', '.join(stuck)} left jobs unfinished"
    delay = f"An unlimited cluster would save {own['delay_s']:z,.1f} s more"
    if not rivals:
        return f"{first}{lone if stuck else ''}. {delay}."
    usual = "stock" if "stock" in rivals else rivals[0]
    if rivals[0] == usual:
        return f"{first}, {against(usual)}{lone}. {delay}."
    title = "the next baseline, " if own["baseline"] else "the best baseline, "
    return f"{first}, {against(usual)}. That is {against(rivals[0], title)}{lone}."
