"""Each namespace's rules and settings, and its id while it has pods."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from scheduler.cluster.ids import Ids
from scheduler.config import Config
from scheduler.kube import Changes
from scheduler.kube.records import Metadata, Object
from scheduler.pods.namespace import NO_SETTINGS, NamespaceSettings, read_namespace
from scheduler.pods.opt_in import Membership
from scheduler.pods.tenancy import Rule, Tenancy
from scheduler.policy import Policy

_NO_RULES = Tenancy()


class Namespaces:
    def __init__(self, policy: Policy, config: Config, membership: Membership) -> None:
        self._policy, self._config, self._membership = policy, config, membership
        # Called with a Namespace, and the reason and message of a new warning about it.
        self.on_warning: Callable[[Metadata, str, str], None] = lambda *_: None
        self._settings: dict[str, NamespaceSettings] = {}  # of those that have any
        self._names: dict[str, str] = {}  # by UID
        self._uids: dict[str, str] = {}  # by name
        self.ids: Ids[str] = Ids()
        self._tenancies: dict[str, Tenancy] = {}
        self._rules: defaultdict[str, dict[str, Rule]] = defaultdict(dict)  # by namespace, then UID
        self._homes: dict[str, str] = {}  # each rule's namespace, by UID

    def tenancy(self, namespace: str) -> Tenancy:
        return self._tenancies.get(namespace, _NO_RULES)

    def settings(self, namespace: str) -> NamespaceSettings:
        return self._settings.get(namespace, NO_SETTINGS)

    def enabled(self) -> list[str]:
        return [name for name, settings in self._settings.items() if settings.enabled]

    def warn_again(self) -> None:
        for name, settings in self._settings.items():
            for warning in settings.warnings:
                self.on_warning(Metadata(name, uid=self._uids[name]), *warning)

    def apply_settings(self, changes: Changes[Object]) -> set[str]:
        """Take in Namespaces. Returns those whose pods must be read again."""
        before: dict[str, NamespaceSettings] = {}

        def put(name: str, settings: NamespaceSettings) -> None:
            last = self._settings.pop(name, NO_SETTINGS)
            before.setdefault(name, last)
            if settings != NO_SETTINGS:
                self._settings[name] = settings
            if settings != last:
                self._tell(name, self._policy)

        for uid in self._names.keys() & changes.deleted:
            name = self._names.pop(uid)
            if self._uids.get(name) == uid:  # else a LIST has already shown its successor
                del self._uids[name]
                put(name, NO_SETTINGS)
        for metadata in (found.metadata for found in changes.updated):
            settings = read_namespace(metadata, self._membership, self._config)
            for warning in settings.warnings:
                if warning not in self.settings(metadata.name).warnings:
                    self.on_warning(metadata, *warning)
            self._names[metadata.uid], self._uids[metadata.name] = metadata.name, metadata.uid
            put(metadata.name, settings)
        return {name for name, last in before.items() if last.for_pods != self.settings(name).for_pods}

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
            weight = self._config.namespaces.weights.get(namespace, 1.0)
            quota, bound = self.tenancy(namespace).most_cpu, self.settings(namespace).max_passed_over_seconds
            policy.observe_namespace(self.ids.of[namespace], weight, quota, bound)
