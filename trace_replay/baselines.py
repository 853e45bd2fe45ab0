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
    """Kubernetes as it comes: room that comes free goes to the next waiting pod that kube-scheduler tries.

    Its queue is ordered by a pod's last attempt, and every pod that ends has it try all waiting pods again.
    So the queue is a cycle, in which pods that were created together stay together, as a batch.
    """

    ATTEMPTS_A_SECOND = 2000.0
    BACKOFF_SECONDS = 1.0

    def __init__(self, ratio: float = 1.0) -> None:
        super().__init__(ratio)
        self._created, self._places = np.array([-np.inf]), np.zeros(1)  # of each batch, oldest first
        self._freed_at = 0.0
        self._ahead_after = np.inf  # younger batches have their first attempt ahead of pods that back off
        self._front, self._tried = -np.inf, 0.0  # the batch that it has got to, and how many pods into it

    def order(self, waiting: Waiting) -> Order:
        created, batch = np.unique(waiting.created, return_inverse=True)
        at = self._created.searchsorted(created)
        is_known = self._created.take(at, mode="clip") == created
        places = self._places.take(at, mode="clip")
        if elapsed := waiting.room_freed_at - self._freed_at:
            self._freed_at = waiting.room_freed_at
            self._ahead_after = self._created[-1] if elapsed < self.BACKOFF_SECONDS else np.inf
            pods = np.bincount(batch, waiting.pods) * is_known
            self._go_round(created, places, pods, elapsed * self.ATTEMPTS_A_SECOND)
        places = np.where(is_known, places, places.max() + (~is_known).cumsum())
        self._created, self._places = created, places
        return Order((places - (created > self._ahead_after) * places.max())[batch])

    def _go_round(self, created: np.ndarray, places: np.ndarray, pods: np.ndarray, attempts: float) -> None:
        """Move the batches that were tried to the back. Given time, it stops after one whole turn."""
        if 0 < attempts < (everyone := pods.sum()):
            cycle = places.argsort(kind="stable")
            cycle = cycle[pods[cycle] > 0]
            attempts = (attempts + self._tried * (created[cycle[0]] == self._front)) % everyone
            done = pods[cycle].cumsum().searchsorted(attempts, "right")
            places[cycle[:done]] = places.max() + 1 + np.arange(done)
            self._front, self._tried = created[cycle[done]], attempts - pods[cycle[:done]].sum()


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
