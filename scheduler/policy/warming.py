"""Runs every compiled loop once, so that none compiles or loads while a pod waits."""

import numpy as np

from allocator.solvers import solve_batch
from scheduler.policy.facts import NO_NODE, Outcome, Pod, as_facts
from scheduler.policy.policy import Policy
from scheduler.policy.settings import Settings
from scheduler.policy.strategy import Strategy
from scheduler.policy.tuning import SHORT_QUEUE


def warm_up() -> None:
    policy = Policy(Settings(), Strategy())
    nodes = np.arange(2)
    for node in range(2):
        policy.observe_node(node, 1000, 1000, 10)
    pods = [
        Pod(pod, 1, 1000, 250, 1000, 1000, 1000, 1000, node=node) for pod, node in enumerate([0, 1, -1, -1])
    ]
    policy.observe_pods(as_facts([*pods, Pod(4, 1, 1, 1, 1, 1, 1, 1, managed=False)]), 0)
    policy.observe_pods(as_facts([pods[-1]._replace(id=5, priority=1)]), 0)
    too_large = [pods[-1]._replace(id=100 + job, job=job, memory=2000) for job in range(SHORT_QUEUE + 1)]
    policy.observe_pods(as_facts(too_large), 0)
    policy.observe_use([0], [1000], 0)
    policy.observe_use([], [], 0)
    policy.placement_problem(2)
    policy.advise([2], [0], 0)
    for now in range(3):
        if batch := policy.tick(now).batch:
            policy.accept(batch, solve_batch(batch.problems, "price"), now)
    policy.observe_pods(as_facts([pods[-1]._replace(id=7)]), 2)
    policy.observe_pods(as_facts([pods[-1]._replace(id=8, min_pods=2)]), 2)
    policy.observe_gang(0, 0)
    policy.tick(20)
    policy.filter(2, nodes)
    policy.score(2, nodes)
    policy.reserve(2, 0, 3)
    policy.bound(2, Outcome.REFUSED, 3)
    policy.released([2], Outcome.CONFLICT, 3)
    policy.resized([0], Outcome.DONE, [2], 3)
    policy.describe_namespaces()
    policy.starts_early(0)
    policy.shortage().our_pods_on([0])
    policy.forget_pods([0], 3)
    _price_a_newcomer(pods[0])


def _price_a_newcomer(resident: Pod) -> None:
    policy = Policy(Settings(), Strategy())
    policy.observe_node(0, 1000, 1000, 10)
    policy.observe_pods(as_facts([resident, resident._replace(id=1)]), 0)
    if batch := policy.tick(0).batch:
        policy.accept(batch, solve_batch(batch.problems, "price"), 0)
    policy.observe_pods(as_facts([resident._replace(id=2, node=NO_NODE)]), 0)
    policy.tick(0)
