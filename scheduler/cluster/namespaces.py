"""Each namespace's LimitRanges, ResourceQuotas and pod autoscalers, and its id while it has pods."""

from collections import defaultdict
from typing import Any

from scheduler.cluster.ids import Ids
from scheduler.kube import Changes
from scheduler.kube.records import Autoscaler, LimitRange, Object, ResourceQuota
from scheduler.pods.reading import Tenancy
from scheduler.policy import Policy

_NO_RULES = Tenancy()


class Namespaces:
    def __init__(self, policy: Policy, weights: dict[str, float]) -> None:
        self._policy, self._weights = policy, weights
        self.ids: Ids[str] = Ids()
        self._tenancies: dict[str, Tenancy] = {}
        self._rules: dict[str, tuple[str, str, str]] = {}  # by UID: namespace, field of Tenancy, key

    def tenancy(self, namespace: str) -> Tenancy:
        return self._tenancies.get(namespace, _NO_RULES)

    def hold(self, namespace: str) -> int:
        known = namespace in self.ids.of
        number = self.ids.hold(namespace)
        if not known:
            self._tell(namespace, self._policy)
        return number

    def apply(self, changes: Changes[Any]) -> dict[str, Tenancy]:
        """The rules that came or went, by namespace."""
        touched: defaultdict[str, Tenancy] = defaultdict(Tenancy)

        def note(namespace: str, field: str, rule: object) -> None:
            if rule is not None:
                noted = getattr(touched[namespace], field)
                noted[str(len(noted))] = rule

        for uid in changes.deleted:
            if found := self._rules.pop(uid, None):
                namespace, field, key = found
                if found not in self._rules.values():  # else a new object has taken the name
                    note(namespace, field, getattr(self._tenancies[namespace], field).pop(key))
        for item in changes.updated:
            namespace = item.metadata.namespace
            field, key, rule = _rule_of(item)
            self._rules[item.metadata.uid] = (namespace, field, key)
            rules = getattr(self._tenancies.setdefault(namespace, Tenancy()), field)
            if rules.get(key) != rule:
                note(namespace, field, rules.get(key))
                note(namespace, field, rule)
                rules[key] = rule
        for namespace in touched:
            self._tell(namespace, self._policy)
            if self._tenancies[namespace] == _NO_RULES:
                del self._tenancies[namespace]
        return touched

    def retell(self, policy: Policy) -> None:
        for namespace in self.ids.of:
            self._tell(namespace, policy)

    def _tell(self, namespace: str, policy: Policy) -> None:
        if namespace in self.ids.of:
            weight = self._weights.get(namespace, 1.0)
            policy.observe_namespace(self.ids.of[namespace], weight, self.tenancy(namespace).quota)


def _rule_of(item: Object) -> tuple[str, str, object]:
    name = item.metadata.name
    if isinstance(item, LimitRange):
        return "limit_ranges", name, item.spec.limits or ()
    if isinstance(item, ResourceQuota):
        return "quotas", name, item.spec
    assert isinstance(item, Autoscaler)
    target = item.spec.scale_target_ref or item.spec.target_ref
    return "autoscaled", item.metadata.uid, (target.kind, target.name) if target else ("", "")
