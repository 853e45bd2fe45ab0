"""Which candidate is at the front of the queue, as admissions change the order.

It is a tournament whose leaves are grouped by namespace and job. An admission moves all candidates of its
namespace alike, so only the matches of its job's, and at the namespace's two edges, are played again.
"""

from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.records import Table
from scheduler.policy.state.rows import JobRow

NOBODY = -1


class Ranking(NamedTuple):
    candidates: Table[Candidate]
    parts: np.ndarray  # each namespace's part of the cluster over its weight
    entrants: np.ndarray  # the candidate of each leaf
    edges: np.ndarray  # each namespace's first leaf, and the end of the last
    winners: np.ndarray  # match m is between the winners of 2m and 2m + 1; the second half are the leaves


@inner
def _goes_first(one: Candidate, other: Candidate, parts: np.ndarray) -> bool:
    """The order of admission. `key` is the strategy's."""
    if one.like.priority != other.like.priority:
        return one.like.priority > other.like.priority
    if one.is_urgent != other.is_urgent:
        return one.is_urgent
    if parts[one.like.namespace] != parts[other.like.namespace]:
        return parts[one.like.namespace] < parts[other.like.namespace]
    if one.starved_since != other.starved_since:
        return one.starved_since < other.starved_since
    if one.like.failed_placements != other.like.failed_placements:
        return one.like.failed_placements < other.like.failed_placements
    return one.key < other.key if one.key != other.key else one.like.created <= other.like.created


@kernel
def rank(candidates: Table[Candidate], parts: np.ndarray, jobs: Table[JobRow]) -> Ranking:
    count, leaves = len(candidates), 1
    job, namespace, by_age = np.empty((3, count), np.int64)
    for i, it in enumerate(candidates):
        jobs[it.like.job].candidate = i
    for i, it in enumerate(candidates):
        job[i], namespace[i], by_age[i] = jobs[it.like.job].candidate, it.like.namespace, i
    entrants, edges = _grouped(_grouped(by_age, job, count)[0], namespace, len(parts))
    while leaves < count:
        leaves *= 2
    ranking = Ranking(candidates, parts, entrants, edges, np.full(2 * leaves, NOBODY))
    for leaf in range(count):
        candidates[entrants[leaf]].leaf, ranking.winners[leaves + leaf] = leaf, entrants[leaf]
    replay(ranking, 0, count)
    return ranking


@kernel
def _grouped(items: np.ndarray, group_of: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort. Also returns where each group begins."""
    edges, result = np.full(groups + 2, 0), np.empty(len(items), np.int64)
    for item in items:
        edges[group_of[item] + 2] += 1
    for group in range(groups):
        edges[group + 2] += edges[group + 1]
    for item in items:
        result[edges[group_of[item] + 1]] = item
        edges[group_of[item] + 1] += 1
    return result, edges


@inner
def front(ranking: Ranking) -> int:
    return ranking.winners[1]


@inner
def drop(ranking: Ranking, it: Candidate) -> None:
    ranking.winners[len(ranking.winners) // 2 + it.leaf] = NOBODY
    replay(ranking, it.leaf, it.leaf + 1)


@inner
def leaves_of_job(ranking: Ranking, it: Candidate) -> tuple[int, int]:
    candidates, _, entrants, edges, _ = ranking
    like, start, end = it.like, it.leaf, it.leaf + 1
    while start > edges[like.namespace] and candidates[entrants[start - 1]].like.job == like.job:
        start -= 1
    while end < edges[like.namespace + 1] and candidates[entrants[end]].like.job == like.job:
        end += 1
    return start, end


@inner
def move_namespace(ranking: Ranking, namespace: int, part: float) -> None:
    ranking.parts[namespace] = part
    start, end = ranking.edges[namespace], ranking.edges[namespace + 1]
    if end - start < len(ranking.candidates):
        replay(ranking, start, start + 1)
        replay(ranking, end - 1, end)


@inner
def replay(ranking: Ranking, start: int, end: int) -> None:
    """Play again every match above these leaves."""
    candidates, parts, _, _, winners = ranking
    low, high = len(winners) // 2 + start, len(winners) // 2 + end - 1
    while low > 1:
        low, high = low // 2, high // 2
        for match in range(low, high + 1):
            a, b = (
                min(winners[2 * match], winners[2 * match + 1]),
                max(winners[2 * match], winners[2 * match + 1]),
            )
            winners[match] = a if a != NOBODY and _goes_first(candidates[a], candidates[b], parts) else b
