"""The benchmarks still run, at toy sizes. Nothing here judges a time."""

import pytest

from benchmarks import grpc, traces
from benchmarks.extender import arrival, rate, scale, start


def cells(lines):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if "---" not in line]


@pytest.mark.slow
def test_the_stand_in_carries_serve_through_a_relist_and_a_rebalance():
    rows = {row[0]: row[1:] for row in cells(scale.run(nodes=50, seconds=1))}
    pods, turned_away = rows["nothing changes"][:2]
    assert (int(pods) > 0, int(turned_away)) == (True, 0)
    assert int(rows["Resizes during the rebalance"][0].split()[0]) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "rows"),
    [
        (lambda: rate.run([5], pods=20, rounds=1), 4),
        (lambda: arrival.run(pods=5), 3),
        (start.run, 2),
        (grpc.run, 4),
        (lambda: traces.run(0.01), 28),
    ],
    ids=["rate", "arrival", "start", "grpc", "traces"],
)
def test_a_benchmark_fills_its_table(run, rows):
    header, *body = cells(run())
    assert [len(row) for row in body] == [len(header)] * rows
