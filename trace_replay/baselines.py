"""What cpushare is compared with. They run through the same policy code, with another order and entry share.

All of them backfill, and place a pod on the least allocated node that holds it, as kube-scheduler does.
"""

import numpy as np

from scheduler.policy.strategy import Order, Strategy, Waiting


def scaled(request: np.ndarray, ratio: np.ndarray | float) -> np.ndarray:
    return np.ceil(np.round(ratio * request, 6)).astype(np.int64)


class Fifo(Strategy):
    """First come, first served, at the full request."""

    elastic = False
    fair_to_namespaces = False
    bounds_waiting = False

    def __init__(self, ratio: float = 1.0) -> None:
        self.ratio = ratio

    def order(self, waiting: Waiting) -> Order:
        return Order(key=0.0)

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        """With a ratio below 1 this is overcommit: every request is cut by the same factor."""
        return scaled(waiting.request, self.ratio)


class Stock(Fifo):
    """Kubernetes as it comes: room that comes free goes to any waiting pod that fits, each as likely.

    kube-scheduler's queue is ordered by a pod's last attempt, not its age. Every pod that ends has it try
    all waiting pods again, so the queue is a cycle, and the room goes to whichever pod it has reached.
    """

    def __init__(self, ratio: float = 1.0) -> None:
        super().__init__(ratio)
        self._random = np.random.default_rng(0)

    def order(self, waiting: Waiting) -> Order:
        # The least of n exponential draws is one draw over n.
        return Order(self._random.exponential(size=len(waiting.pods)) / waiting.pods, step=1 / waiting.pods)


class Fair(Fifo):
    """The job with the fewest running pods goes first."""

    def order(self, waiting: Waiting) -> Order:
        return Order(key=waiting.job_running_pods, step=1.0)


class RightSized(Fair):
    """Fair admission, with each new pod's request set from measured use, as the Vertical Pod Autoscaler does.

    The ratio is the margin over the job's measured use. A job without measurements is sized like the
    cluster's other pods, where the autoscaler would leave it at its full request.
    """

    SMALLEST = 25  # millicores, the autoscaler's default

    def __init__(self, ratio: float = 1.15) -> None:
        super().__init__(ratio)

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        return np.maximum(scaled(waiting.request, self.ratio * waiting.job_use_ratio), self.SMALLEST)


class FairStatic(Strategy):
    """cpushare's own order, with a share that is fixed at admission from the job's size.

    A job gets its requests, or so much less that together they come to `ratio` of the cluster's CPU. On busy
    cores, small jobs thus outweigh large ones. No pod gets under a quarter, unless cpushare's floor is lower.
    """

    LEAST = 0.25

    elastic = False

    def __init__(self, ratio: float = 0.06) -> None:
        self.ratio = ratio

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        part = self.ratio * waiting.cluster_cpu / np.maximum(waiting.job_running + waiting.job_waiting, 1)
        least = np.minimum(scaled(waiting.request, self.LEAST), waiting.floor)
        return np.maximum(scaled(waiting.request, np.minimum(part, 1)), least)
