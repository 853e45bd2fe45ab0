"""Our copy of the PodDisruptionBudgets, by UID."""

from msgspec import field

from scheduler.kube import Changes
from scheduler.kube.records import Object, Record, Selector


class _Spec(Record, frozen=True):
    selector: Selector | None = None


class _Status(Record, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}  # noqa: RUF012


class DisruptionBudget(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = field(default_factory=_Status)


class Budgets(dict[str, DisruptionBudget]):
    def apply(self, changes: Changes[DisruptionBudget]) -> bool:
        for uid in changes.deleted:
            self.pop(uid, None)
        self.update((budget.metadata.uid, budget) for budget in changes.updated)
        return False  # nothing waits for them
