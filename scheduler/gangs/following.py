"""The watches that only gangs need. Neither begins until a pod calls for it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable

from scheduler.gangs.roster import PodGroup, Roster
from scheduler.kube import Client, Watch
from scheduler.kube.records import Pod

POD_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"
SOONEST_SECONDS, LATEST_SECONDS = 0.25, 15.0  # until we ask again whether the cluster has that kind


async def follow_succeeded(client: Client, roster: Roster, on_news: Callable[[], None]) -> None:
    await roster.has_members.wait()
    async for changes in Watch(client, "/api/v1/pods", Pod, {"fieldSelector": "status.phase=Succeeded"}):
        if roster.apply_succeeded(changes):
            on_news()


async def follow_pod_groups(
    client: Client, roster: Roster, reread: Callable[[Iterable[str]], Awaitable[None]]
) -> None:
    """A pod waits for an answer that is newer than itself: the kind may have been installed with it."""
    await roster.lacks_pod_group.wait()
    while True:
        roster.lacks_pod_group.clear()
        asking, watch = roster.naming_pod_groups(), Watch(client, POD_GROUPS, PodGroup, optional=True)
        async with contextlib.aclosing(aiter(watch)) as batches:
            async for changes in batches:
                await reread(roster.apply_pod_groups(changes))
                if changes.listed and watch.behind:
                    break
        roster.note_unserved(asking)
        await reread(asking)
        await asyncio.sleep(SOONEST_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(roster.lacks_pod_group.wait(), LATEST_SECONDS)
