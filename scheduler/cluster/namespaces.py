"""Each namespace's rules, and its id while it has pods."""

from collections import defaultdict
from typing import Any

from scheduler.cluster.ids import Ids
from scheduler.kube import Changes
from scheduler.pods.tenancy import Rule, Tenancy
from scheduler.policy import Policy

_NO_RULES = Tenancy()


class Namespaces:
    def __init__(self, policy: Policy, weights: dict[str, float]) -> None:
        self._policy, self._weights = policy, weights
        self.ids: Ids[str] = Ids()
        self._tenancies: dict[str, Tenancy] = {}
        self._rules: defaultdict[str, dict[str, Rule]] = defaultdict(dict)  # by namespace, then UID
        self._homes: dict[str, str] = {}  # each rule's namespace, by UID

    def tenancy(self, namespace: str) -> Tenancy:
        return self._tenancies.get(namespace, _NO_RULES)

    def hold(self, namespace: str) -> int:
        known = namespace in self.ids.of
        number = self.ids.hold(namespace)
        if not known:
            self._tell(namespace, self._policy)
        return number

    def apply(self, changes: Changes[Any]) -> dict[str, Tenancy]:
        """What each namespace that the changes concern has now. Hand it to `change`."""
        touched = set()
        for uid in changes.deleted:
            if namespace := self._homes.pop(uid, None):
                del self._rules[namespace][uid]
                touched.add(namespace)
        for rule in changes.updated:
            uid, namespace = rule.metadata.uid, rule.metadata.namespace
            last = self._rules[namespace].get(uid)
            if last is None or last.spec != rule.spec:  # else only its status has changed
                self._homes[uid], self._rules[namespace][uid] = namespace, rule
                touched.add(namespace)
        return {
            name: Tenancy.of(list(self._rules[name].values()), self.tenancy(name).overdrawn)
            for name in touched
        }

    def change(self, namespace: str, tenancy: Tenancy) -> None:
        self._tenancies[namespace] = tenancy
        self._tell(namespace, self._policy)
        if not self._rules[namespace]:
            del self._rules[namespace], self._tenancies[namespace]

    def retell(self, policy: Policy) -> None:
        for namespace in self.ids.of:
            self._tell(namespace, policy)

    def _tell(self, namespace: str, policy: Policy) -> None:
        if namespace in self.ids.of:
            weight = self._weights.get(namespace, 1.0)
            policy.observe_namespace(self.ids.of[namespace], weight, self.tenancy(namespace).most_cpu)
