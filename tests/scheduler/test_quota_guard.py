"""The webhook's port takes any caller, who can name any namespace."""

import asyncio

from scheduler.cluster import quota_guard
from tests.support.builders import SEAL, a_pod, container, stored
from tests.support.model_api import ModelApi


async def test_a_stranger_learns_no_name_or_figure_and_gets_no_pod_refused(monkeypatch):
    api = ModelApi()
    monkeypatch.setattr(quota_guard, "Watch", api.watch)
    monkeypatch.setattr(quota_guard, "PATIENCE_SECONDS", 0.05)
    api.store("resourcequotas", {"metadata": {"name": "secret"}, "spec": {"hard": {"cpu": "5"}}})
    api.store("pods", a_pod(container(cpu="2")))
    guard = quota_guard.QuotaGuard(api, SEAL)
    running = asyncio.create_task(guard.run())
    await asyncio.sleep(0.01)

    async def objection(millicores):
        shrunken = stored(a_pod(container(cpu="1")))
        return await guard.objection("default", shrunken, {"main": millicores}, None, False)

    assert [await objection(3000) for _ in range(3)] == [""] * 3  # none of which is ever created
    refusal = await objection(3001)
    assert refusal.startswith("exceeded quota") and "secret" not in refusal
    assert not any(map(str.isdigit, refusal))
    running.cancel()
