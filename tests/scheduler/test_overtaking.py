import asyncio
from types import SimpleNamespace

import pytest

from scheduler.cluster.pods import Entry
from scheduler.control import overtaking
from scheduler.kube.records import Pod


def waiting(number, priority=0):
    fact = SimpleNamespace(
        id=number, namespace=number, priority=priority, unschedulable=False, deleting=False
    )
    return Entry(Pod(), fact, 0.0)


@pytest.mark.parametrize("end", ["filter", "unschedulable", "deleted", "time"])
async def test_older_pods_wait_until_kube_scheduler_has_looked_at_a_newer_one(monkeypatch, end):
    monkeypatch.setattr(overtaking, "OVERTAKEN_SECONDS", 0)
    monkeypatch.setattr(overtaking, "LONGEST_SECONDS", 600)
    present = set(range(9))
    door, newer = overtaking.Overtaking(present), waiting(5)
    await door.wait_for_newer(newer)
    older, newest, urgent = (
        asyncio.create_task(door.wait_for_newer(pod))
        for pod in (waiting(1), waiting(6), waiting(2, priority=1))
    )
    await asyncio.sleep(3 * overtaking.LOOK_SECONDS)
    assert newest.done() and urgent.done() and not older.done()
    if end == "filter":
        door.forget(newer)
    elif end == "deleted":
        present.remove(5)
    elif end == "time":
        monkeypatch.setattr(overtaking, "LONGEST_SECONDS", 0)
    else:
        newer.fact.unschedulable = True
    await asyncio.wait_for(older, 60)
