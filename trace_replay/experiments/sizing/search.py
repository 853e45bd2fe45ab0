"""Which cluster to try next. Delay falls about as a power of the nodes, so few replays find the answer."""

import math
from dataclasses import dataclass, field

from trace_replay.contenders import Contender
from trace_replay.experiments.sizing.trial import Trial

RESOLUTION = 0.005  # of the nodes; finer, and a replay's own noise decides
USUAL_POWER, POWERS = 5.0, (0.5, 12.0)
PLOTTED, FLANK = 5, 1.2
ONE_SIDED = 4  # trials in a row that were all enough, or all too few, after which the slope is not trusted


@dataclass
class Search:
    contenders: list[Contender]  # those that may still be the policy's best
    allowed: float  # seconds of mean delay
    least: int
    first: int
    most: int
    trials: list[Trial] = field(default_factory=list)  # the best contender's, on each cluster

    @property
    def enough(self) -> Trial | None:
        return min((one for one in self.trials if one.passes), key=lambda one: one.nodes, default=None)

    @property
    def too_few(self) -> int:
        high = self.enough.nodes if self.enough else math.inf
        return max((one.nodes for one in self.trials if one.nodes < high), default=self.least - 1)

    @property
    def is_over(self) -> bool:
        return self._closer() is None

    def learn(self, trials: list[Trial]) -> Trial:
        """A contender that fails where another passes will not pass on fewer nodes."""
        self.contenders = [one.contender for one in trials if one.passes] or self.contenders
        self.trials.append(min(trials, key=lambda one: (not one.passes, one.figures is None, one.delay)))
        return self.trials[-1]

    def next(self) -> int | None:
        """None in the end. A quick search goes on to either side of its answer, to give the plot a curve."""
        if not (self.is_over and self.enough and len(self.trials) < PLOTTED):
            return self._closer()
        sides = (math.ceil(self.enough.nodes * FLANK), max(int(self.enough.nodes / FLANK), self.least))
        tried = [one.nodes for one in self.trials]
        new = (side for side in sides if all(abs(math.log(side / nodes)) > 0.1 for nodes in tried))
        return next((side for side in new if side <= self.most), None)

    def _closer(self) -> int | None:
        low, high = self.too_few, self.enough.nodes if self.enough else None
        step = max(1, int(RESOLUTION * low))
        if high is None and low >= self.most:
            return None
        if high is not None and high - low <= step:
            return None
        guess = self._guess() if self.trials else self.first
        if high is None:
            return min(
                max(math.ceil(min(guess or math.inf, 2 * max(low, self.first))), low + step), self.most
            )
        if guess is None or not low / 1.05 < guess < high * 1.05:
            guess = math.sqrt(max(low, 1) * high)
        return min(max(math.ceil(guess), low + step), max(high - step, low + 1))

    def _guess(self) -> float | None:
        """Where the line through the two trials nearest the allowed delay crosses it, in logarithms."""
        last = [one.passes for one in self.trials[-ONE_SIDED:]]
        points = [
            (math.log(one.delay / self.allowed), math.log(one.nodes))
            for one in self.trials
            if one.figures and one.delay > self.allowed / 100
        ]
        if not points or not self.trials[-1].figures or (len(last) == ONE_SIDED and len(set(last)) == 1):
            return None
        (excess, nodes), *others = sorted(points, key=lambda point: abs(point[0]))
        power = (others[0][0] - excess) / (nodes - others[0][1]) if others else USUAL_POWER
        return math.exp(nodes + excess / min(max(power, POWERS[0]), POWERS[1]))
