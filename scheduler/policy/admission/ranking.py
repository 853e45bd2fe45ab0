"""Which lane is at the front of the queue, as admissions change the order.

It is a tournament whose leaves are grouped by namespace and job. An admission moves all lanes of its
namespace alike, so only the matches of its job's lanes, and at the namespace's two edges, are played again.
"""

from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel

NOBODY = -1


class Ranking(NamedTuple):
    """A lane is known by its index in `terms`."""

    lanes: np.ndarray
    terms: np.ndarray
    parts: np.ndarray  # each namespace's part of the cluster over its weight
    entrants: np.ndarray  # the lane of each leaf
    edges: np.ndarray  # each namespace's first leaf, and the end of the last
    winners: np.ndarray  # match m is between the winners of 2m and 2m + 1; the second half are the leaves


@kernel
def rank(lanes: np.ndarray, terms: np.ndarray, parts: np.ndarray, jobs: int) -> Ranking:
    count = len(terms)
    job, namespace, by_age = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    for i in range(count):
        job[i], namespace[i], by_age[i] = lanes[terms[i].lane].job, lanes[terms[i].lane].namespace, i
    by_job, _ = _grouped(by_age, job, jobs)
    entrants, edges = _grouped(by_job, namespace, len(parts))
    leaves = 1
    while leaves < count:
        leaves *= 2
    ranking = Ranking(lanes, terms, parts, entrants, edges, np.full(2 * leaves, NOBODY))
    for leaf in range(count):
        terms[entrants[leaf]].leaf, ranking.winners[leaves + leaf] = leaf, entrants[leaf]
    replay(ranking, np.int64(0), count)  # a literal would be compiled apart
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
def drop(ranking: Ranking, term: np.record) -> None:
    ranking.winners[len(ranking.winners) // 2 + term.leaf] = NOBODY
    replay(ranking, term.leaf, term.leaf + 1)


@inner
def leaves_of_job(ranking: Ranking, term: np.record) -> tuple[int, int]:
    lanes, terms, _, entrants, edges, _ = ranking
    lane, start, end = lanes[term.lane], term.leaf, term.leaf + 1
    while start > edges[lane.namespace] and lanes[terms[entrants[start - 1]].lane].job == lane.job:
        start -= 1
    while end < edges[lane.namespace + 1] and lanes[terms[entrants[end]].lane].job == lane.job:
        end += 1
    return start, end


@inner
def move_namespace(ranking: Ranking, namespace: int, part: float) -> None:
    ranking.parts[namespace] = part
    start, end = ranking.edges[namespace], ranking.edges[namespace + 1]
    if end - start < len(ranking.terms):
        replay(ranking, start, start + 1)
        replay(ranking, end - 1, end)


@inner
def replay(ranking: Ranking, start: int, end: int) -> None:
    """Play again every match above these leaves."""
    lanes, terms, parts, _, _, winners = ranking
    low, high = len(winners) // 2 + start, len(winners) // 2 + end - 1
    while low > 1:
        low, high = low // 2, high // 2
        for match in range(low, high + 1):
            a, b = winners[2 * match], winners[2 * match + 1]
            if a == NOBODY or b == NOBODY:
                winners[match] = max(a, b)
            else:
                winners[match] = a if _goes_first(lanes, terms, parts, a, b) else b


@inner
def _goes_first(lanes: np.ndarray, terms: np.ndarray, parts: np.ndarray, a: int, b: int) -> bool:
    one, other = lanes[terms[a].lane], lanes[terms[b].lane]
    if one.priority != other.priority:
        return one.priority > other.priority
    if parts[one.namespace] != parts[other.namespace]:
        return parts[one.namespace] < parts[other.namespace]
    if terms[a].starved_since != terms[b].starved_since:
        return terms[a].starved_since < terms[b].starved_since
    if one.bounces != other.bounces:
        return one.bounces < other.bounces
    if terms[a].key != terms[b].key:
        return terms[a].key < terms[b].key
    return one.created < other.created if one.created != other.created else a < b
