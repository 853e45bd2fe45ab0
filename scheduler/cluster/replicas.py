"""cpushare's own pods. Another scheduler binds them and they never preempt, so the leader makes room."""

from collections.abc import Callable

from scheduler.kube.records import Pod
from scheduler.policy import facts


class Replicas(dict[str, Pod]):
    """By UID."""

    def waiting(self) -> list[str]:
        return [
            uid for uid, pod in self.items() if not (pod.spec.node_name or pod.metadata.deletion_timestamp)
        ]

    def predecessor(self, uid: str, may_use: Callable[[str], bool]) -> str | None:
        """The replica on its way out whose place this one can take."""
        leaving = (other for other, pod in self.items() if pod.metadata.deletion_timestamp)
        places = (other for other in leaving if may_use(self[other].spec.node_name))
        return dict(zip(self.waiting(), places, strict=False)).get(uid)


def asking_for_room(fact: facts.Pod, predecessor: facts.Pod | None) -> facts.Pod:
    """A replica that has found no room asks for what its predecessor will not leave it."""
    cpu = max(0, fact.spec - (predecessor.held if predecessor else 0))
    memory = max(0, fact.memory - (predecessor.memory if predecessor else 0))
    if not fact.unschedulable or (predecessor and not (cpu or memory)):
        return fact
    return fact._replace(
        replica=True, waits_for_quota=False, request=cpu, floor=cpu, ceiling=cpu, spec=cpu, memory=memory
    )
