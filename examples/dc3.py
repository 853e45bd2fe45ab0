"""Train the general CLSTM on the problems of DC3 (Donti, Rolnick and Kolter, 2021): python examples/dc3.py

    minimise ½ yᵀdiag(q)y + pᵀy   (or, non-convex, pᵀsin y)   subject to   Ay = x,  Gy ≤ h

There are 100 variables, 50 equalities and 50 inequalities. Problems differ only in x.
"""

import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy.linalg
import scipy.optimize
import torch
from torch import Tensor

from allocator.paper.descent import GDM_GRID, Rates, descend, grid_search
from allocator.paper.iteration import Iterate, Program, after
from allocator.paper.network import CoupledLSTM, Design
from allocator.paper.training import Schedule, train

DESIGN = Design(primal_scale=0.3, dual_scale=0.1)
SCHEDULE = Schedule().shortened(epochs=40, epoch_iterations=100)
CONSTRAINT_LENGTH = 6.0  # of each inequality's gradient: it sets the size of the multipliers
MARGIN = 0.01  # the iterates near a bound from both sides, so they aim this far inside it
REPORTED_ITERATIONS = (100, 300, 1000)

random = np.random.RandomState(17)  # DC3's own draws, in its order
q, p = random.random_sample(100), random.random_sample(100)
A, X, G = random.normal(size=(50, 100)), random.uniform(-1, 1, (10000, 50)), random.normal(size=(50, 100))
A_INVERSE = np.linalg.pinv(A)
h = np.abs(G @ A_INVERSE).sum(1)
TRAINING, VALIDATION, TEST = X[:8334], X[8334:9167], X[9167:]

# y = pinv(A)x + BASIS z meets the equalities for any z. In this basis the quadratic term is ½ zᵀz.
null_space = scipy.linalg.null_space(A)
BASIS = null_space @ np.linalg.inv(np.linalg.cholesky(null_space.T * q @ null_space)).T
ROW_SCALE = CONSTRAINT_LENGTH / np.linalg.norm(G @ BASIS, axis=1)


class Batch:
    """The problems for these rows x, with the equalities eliminated."""

    def __init__(self, x: np.ndarray, convex: bool) -> None:
        self.x, self.convex, self.origin = x, convex, x @ A_INVERSE.T
        self.normals, self.slack = (G @ BASIS).T * ROW_SCALE, (h - self.origin @ G.T) * ROW_SCALE
        self.aim = self.slack - MARGIN * ROW_SCALE

    def program(self) -> Program:
        origin, basis, normals, aim, square, linear = (
            torch.tensor(array, dtype=torch.float32)
            for array in (self.origin, BASIS.T, self.normals, self.aim, q / 2, p)
        )

        def objective(z: Tensor) -> Tensor:
            y = origin + z @ basis
            return y.square() @ square + (y if self.convex else y.sin()) @ linear

        return Program(objective, lambda z: z @ normals - aim, torch.zeros(len(self.x), 50))

    def repair(self, z: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """Shrink z just enough. DC3 chose h so that z = 0 is always feasible."""
        return z / (z @ self.normals / slack).max(-1, keepdims=True).clip(1)

    def measure(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each problem's objective and worst violation, in DC3's own terms and in double precision."""
        y = self.origin + z @ BASIS.T
        objective = y**2 @ q / 2 + (y if self.convex else np.sin(y)) @ p
        return objective, np.maximum(np.abs(y @ A.T - self.x).max(-1), (y @ G.T - h).max(-1))

    def merit(self, iterates: Iterator[Iterate], iterations: int) -> np.ndarray:
        """Higher is better. It needs no optimum: a violation costs what repairing it costs."""
        with np.errstate(all="ignore"):  # most of the grid's rates diverge
            return -self.measure(self.repair(after(iterates, iterations).x.numpy(), self.aim))[0].mean(-1)

    def slsqp(self) -> np.ndarray:
        """A classical solver's answers, as the reference."""

        def objective(z: np.ndarray, origin: np.ndarray) -> tuple[float, np.ndarray]:
            y = origin + BASIS @ z
            value, slope = (y, 1.0) if self.convex else (np.sin(y), np.cos(y))
            return y**2 @ q / 2 + value @ p, (q * y + p * slope) @ BASIS

        def solve(origin: np.ndarray, slack: np.ndarray) -> np.ndarray:
            inside = scipy.optimize.LinearConstraint(self.normals.T, ub=slack)
            return scipy.optimize.minimize(
                objective, np.zeros(50), (origin,), "SLSQP", jac=True, constraints=inside, tol=1e-9
            ).x

        return np.array(list(map(solve, self.origin, self.slack)))


def trained_network(convex: bool) -> CoupledLSTM:
    rows, held_out = np.random.default_rng(0), Batch(VALIDATION[:12], convex)
    return train(
        lambda: Batch(rows.choice(TRAINING, 4), convex).program(),
        DESIGN,
        SCHEDULE,
        score=lambda network: float(held_out.merit(network.iterate(held_out.program()), 300)),
    )


def searched_rates(convex: bool) -> Rates:
    def score(grid: list[Rates], count: int) -> Tensor:
        held_out = Batch(VALIDATION[:count], convex)
        return torch.from_numpy(held_out.merit(descend(held_out.program(), grid), 100))

    return grid_search(GDM_GRID, score, problems=32, effort=4000)


def report(name: str, batch: Batch, z: np.ndarray, optimum: np.ndarray, seconds: float) -> None:
    cells = [name]
    for objective, violation in batch.measure(z), batch.measure(batch.repair(z, batch.slack)):
        gap = np.mean((objective - optimum) / np.abs(optimum))
        cells += [f"{objective.mean():.4f}", f"{gap:+.4%}", f"{violation.max():.1e}"]
    print("|", " | ".join(cells), f"| {seconds / len(z) * 1000:.2f} |", flush=True)


def compare(convex: bool) -> None:
    print(f"\n{'Convex' if convex else 'Non-convex'}: DC3 itself reaches {-13.46 if convex else -10.66}")
    began = time.process_time()
    network = trained_network(convex)
    print(f"Trained in {time.process_time() - began:.0f} CPU seconds.", rates := searched_rates(convex))
    print("| Method | Objective | Gap | Worst violation | Repaired | Gap | Worst violation | ms a problem |")

    batch, began = Batch(TEST, convex), time.process_time()
    reference = batch.slsqp()
    optimum = batch.measure(reference)[0]
    report("SLSQP", batch, reference, optimum, time.process_time() - began)
    program = batch.program()
    for name, iterates in ("CLSTM", network.iterate(program)), ("GDM", descend(program, rates)):
        began = time.process_time()
        for count, iterate in enumerate(islice(iterates, max(REPORTED_ITERATIONS)), 1):
            if count in REPORTED_ITERATIONS:
                report(f"{name}, {count}", batch, iterate.x.numpy(), optimum, time.process_time() - began)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # idle multipliers decay to numbers that a CPU is very slow with
    compare(convex=True)
    compare(convex=False)
