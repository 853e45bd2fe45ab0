"""Sharding as a SurCo instance, and the baselines. A solution is a 0/1 array of tables by devices."""

import numpy as np

from allocator.surco.derivatives import Smoothed
from allocator.surco.layers import new_perceptron, perceptron
from allocator.surco.methods import Descent, Instance, Prior
from allocator.surco.training import train_prior
from examples.sharding.tables import DEVICES, draw_tables, latency

DESCENT = Descent(Smoothed(temperature=1.0), rate=0.1, steps=500, shrink=0.05)
_SOFTNESS = 0.02


class Sharding:
    def __init__(self, tables, model, part=0.2):
        """With a `part` below 1, the gradient also points to moves that only pay as half of a swap."""
        self.part = part
        self.tables, self.model, self.embeddings = tables, model, model.embed(tables)
        self.gigabytes, self.limit = tables.gigabytes, tables.device_gigabytes
        self.alone = model.milliseconds(self.embeddings).clip(0.01)
        self.size = self.alone.sum(axis=1) / self.alone.sum(axis=1).mean()

    def instance(self):
        return Instance(self.solve, self.objective, self._features())

    def random_costs(self, random):
        """A slow table's costs lie further apart, so a descent moves the quick ones first."""
        return random.normal(0, 0.3, (len(self.size), DEVICES)) * self.size[:, None]

    def solve(self, costs):
        """Each table takes its cheapest device that has room; first the table that cares most."""
        held, free = np.zeros_like(costs), [self.limit] * DEVICES
        preferences, gigabytes = np.argsort(costs).tolist(), self.gigabytes.tolist()
        for table in np.argsort(-np.ptp(costs, axis=1) / self.gigabytes).tolist():
            device = next(device for device in preferences[table] if gigabytes[table] <= free[device] + 1e-9)
            held[table, device] = 1
            free[device] -= gigabytes[table]
        return held

    def objective(self, held):
        """The latency by the model. Its gradient, up to a constant in each row, is a finite difference:
        the latency, with a soft maximum, if a part of that table went to that device."""
        summed = held.T @ self.embeddings
        now = latency(self.model.milliseconds(summed))
        shifts = self.part * (np.eye(DEVICES) - held[:, None])
        times = self.model.milliseconds(summed + shifts[..., None] * self.embeddings[:, None, None])
        return now, _SOFTNESS * np.logaddexp.reduce(times / (_SOFTNESS * now), axis=2).sum(axis=2)

    def greedy(self):
        """The slowest table first, each where the model expects the least latency; of equals, the idlest."""
        held = np.zeros((len(self.size), DEVICES))
        for table in np.argsort(-self.size):
            options = held.T @ self.embeddings + np.eye(DEVICES)[..., None] * self.embeddings[table]
            times = self.model.milliseconds(options)
            full = self.gigabytes @ held + self.gigabytes[table] > self.limit + 1e-9
            held[table, np.lexsort((times.sum(axis=2).diagonal(), latency(times), full))[0]] = 1
        return held

    def search(self, held):
        """Make the best move or swap, until none helps."""
        count = len(self.size)
        embeddings = np.vstack([self.embeddings, np.zeros((DEVICES, self.embeddings.shape[1]))])
        gigabytes = np.append(self.gigabytes, np.zeros(DEVICES))
        first, second = np.triu_indices(count, 1, count + DEVICES)  # to move is to swap with a blank
        while True:
            seats = np.vstack([held, np.eye(DEVICES)])
            summed, shift = held.T @ self.embeddings, seats[first] - seats[second]
            options = summed + shift[..., None] * (embeddings[second] - embeddings[first])[:, None]
            filled = self.gigabytes @ held + shift * (gigabytes[second] - gigabytes[first])[:, None]
            after = latency(self.model.milliseconds(options))
            after[filled.max(axis=1) > self.limit + 1e-9] = np.inf
            if after.min() >= latency(self.model.milliseconds(summed)) - 1e-9:
                return held
            pair = [first[after.argmin()], second[after.argmin()]]
            seats[pair] = seats[pair[::-1]]
            held = seats[:count]

    def _features(self):
        """For each table and device. Devices are alike, so something must tell them apart: here, what greedy
        deals to each. The network learns which of those choices to keep."""
        dealt = self.greedy()
        sizes = np.column_stack([self.alone, self.gigabytes, np.ones(len(dealt))])
        sizes *= DEVICES / sizes.sum(axis=0)
        times = self.model.milliseconds(dealt.T @ self.embeddings)
        excess = np.column_stack([times / times.mean(axis=0) - 1, dealt.T @ sizes - 1])
        own = np.column_stack([sizes, dealt @ excess])
        pairs = np.dstack([dealt, np.repeat(own[:, None], DEVICES, 1), np.repeat(excess[None], len(own), 0)])
        return self.size[:, None], np.arcsinh(5 * pairs).astype(np.float32)


def pair_costs(weights, features):
    """Starts from a preference for the dealt device."""
    size, pairs = features
    return size * (perceptron(weights, "pair", pairs)[..., 0] - 0.3 * pairs[..., 0])


def train(model, random, steps):
    def draw(count):
        return [
            Sharding(draw_tables(random.integers(10, 61), random), model, part=1).instance()
            for _ in range(count)
        ]

    held_out = draw(min(steps, 200))
    untrained = Prior(pair_costs, new_perceptron("pair", [17, 32, 1], random, output_scale=0.0))
    return train_prior(
        untrained,
        lambda: draw(8),
        DESCENT.derivative,
        steps=steps,
        rate=0.003,
        held_out=lambda: held_out,
        checks=20,
    )
