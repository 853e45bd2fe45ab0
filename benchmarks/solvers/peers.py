"""The allocation problem as other tools solve it. Each function returns shares."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.optimize

from allocator.compiled import kernel
from allocator.curves.formulas import FORMULAS, SIGMOID
from allocator.curves.jobs import marginal, utility
from allocator.problems import Problems


def merged(problems: Problems) -> Problems:
    """Runs of like pods as one job each. Our kernel computes such a run once, so its peers get this."""
    jobs, owner = problems.jobs(), problems.owner
    joins = (jobs[1:] == jobs[:-1]) & (owner[1:] == owner[:-1]) & (problems.curve[1:] != SIGMOID)
    first = np.flatnonzero(np.append(True, ~joins))
    sizes = (problems.request, problems.floor, problems.ceiling, problems.weight)
    columns = [
        *(np.add.reduceat(size, first) for size in sizes),
        problems.shape[first],
        problems.curve[first],
    ]
    return Problems(problems.capacity, np.searchsorted(first, problems.offsets), *columns)


def slsqp(problems: Problems) -> np.ndarray:
    """SciPy's SLSQP, given a compiled objective with its gradient."""
    shares = []
    for jobs, capacity, start in _nodes(problems):
        request = np.ascontiguousarray(jobs["request"])
        found = scipy.optimize.minimize(
            _loss,
            start,
            args=(jobs, problems.table.rows),
            jac=True,
            method="SLSQP",
            bounds=scipy.optimize.Bounds(jobs["floor"] / request, jobs["ceiling"] / request),
            constraints=scipy.optimize.LinearConstraint(request / capacity, ub=1),
        )
        shares.append(found.x * request)
    return np.concatenate(shares)


def ipopt(problems: Problems) -> np.ndarray:
    """IPOPT with exact Hessians, built once for all nodes of a size."""
    shares = []
    for jobs, capacity, start in _nodes(problems):
        request, chosen = jobs["request"], jobs["curve"] == np.arange(len(FORMULAS))[:, None]
        parameters = [jobs["weight"] * chosen, np.where(chosen, jobs["shape"], 0.5), request / capacity]
        low, high = jobs["floor"] / request, jobs["ceiling"] / request
        found = _ipopt(len(jobs))(x0=start, p=np.concatenate(parameters, axis=None), lbx=low, ubx=high, ubg=1)
        shares.append(found["x"].full().ravel() * request)
    return np.concatenate(shares)


@functools.cache
def _ipopt(count: int) -> Callable[..., Any]:
    import casadi

    z, size = casadi.SX.sym("z", count), casadi.SX.sym("size", count)
    weights, shapes = ([casadi.SX.sym(name, count) for _ in FORMULAS] for name in ("weight", "shape"))
    total = sum(
        casadi.dot(w, curve.value(z, s)) for curve, w, s in zip(FORMULAS, weights, shapes, strict=True)
    )
    program = {"x": z, "p": casadi.vertcat(*weights, *shapes, size), "f": -total, "g": casadi.dot(size, z)}
    options: dict[str, Any] = {
        "print_level": 0,
        "sb": "yes",
        "tol": 1e-5,
        "mu_strategy": "adaptive",
        "jac_d_constant": "yes",
    }
    return casadi.nlpsol("node", "ipopt", program, {"ipopt": options, "print_time": False})


def _nodes(problems: Problems) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
    """Each node's jobs and capacity, and a feasible start, in multiples of the requests and weights to 1."""
    every = problems.jobs()
    for (first, end), capacity in zip(itertools.pairwise(problems.offsets), problems.capacity, strict=True):
        jobs = every[first:end]
        jobs["weight"] /= jobs["weight"].max()
        width = jobs["ceiling"] - jobs["floor"]
        part = min((capacity - jobs["floor"].sum()) / width.sum(), 1)
        yield jobs, capacity, (jobs["floor"] + part * width) / jobs["request"]


@kernel
def _loss(z: np.ndarray, jobs: np.ndarray, table: np.ndarray) -> tuple[float, np.ndarray]:
    total, gradient = 0.0, np.empty(len(z))
    for j in range(len(z)):
        share = z[j] * jobs[j].request
        total -= utility(jobs[j], share, table)
        gradient[j] = -marginal(jobs[j], share, table) * jobs[j].request
    return total, gradient
