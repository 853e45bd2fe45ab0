"""The one comparison that holds every compiled form of the network to its PyTorch definition."""

from dataclasses import replace

import numpy as np
import torch

from allocator import scoring
from allocator.clstm import model
from allocator.solvers import solve_batch
from benchmarks.solvers.eager import InPyTorch

STARTS = ("cold", "shares", "shares and price")


def start_of(problems, kind):
    """The answer from when the nodes had a little more room, with every fifth job new."""
    last = solve_batch(replace(problems, capacity=1.02 * problems.capacity), "price")
    # Not exactly: an optimum sits on corners and ties, where the last bit decides the way.
    shares = np.where(np.arange(len(last.shares)) % 5, 1.001 * last.shares, np.nan)
    return (shares, 1.003 * last.price)[: STARTS.index(kind)]


def both(make, problems, kind, iterations, backstop):
    torch.set_num_threads(1)  # on a busy machine, threads wait on each other at every small step
    start = start_of(problems, kind)
    found, defined = (
        on(model.default(), iterations, backstop).solve(problems, *start) for on in (make, InPyTorch)
    )
    assert not scoring.infeasible(problems, found.shares).any()
    assert np.array_equal(found.status, defined.status)
    assert found.statistics.uncontended == defined.statistics.uncontended
    # With the rounding of the utilities themselves, which on hostile nodes can exceed all that is at stake.
    at_stake = defined.bound - scoring.utility_at(problems, problems.floor) + 1e-9 * np.abs(defined.bound)
    return found, defined, at_stake


def assert_same_steps(make, problems, kind, iterations):
    """On every node. float32 rounding differs between the two, so not to the last digit."""
    found, defined, at_stake = both(make, problems, kind, iterations, backstop=False)
    spare = problems.capacity - problems.total(problems.floor) + 1e-9 * problems.capacity
    assert (problems.total(np.abs(found.shares - defined.shares)) / spare).max() < 1e-4
    assert (np.abs(found.utility - defined.utility) / at_stake).max() < 1e-5
    assert (np.abs(found.bound - defined.bound) / at_stake).max() < 1e-5
    several = problems.counts > 1  # for a lone job, a range of prices give the same bound
    np.testing.assert_allclose(found.price[several], defined.price[several], rtol=1e-4)
    assert found.statistics.iterations == defined.statistics.iterations


def assert_no_node_loses(make, problems, kind, backstop, most):
    """Over many iterations rounding can tip a near-tie, after which a node takes another path."""
    found, defined, at_stake = both(make, problems, kind, 16, backstop)
    assert ((defined.utility - found.utility) / at_stake).max() < most
    assert (found.bound >= solve_batch(problems, "exact").utility).all()
