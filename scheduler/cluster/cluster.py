"""Our copy of the cluster, and the only way to the policy that it informs."""

from functools import partial
from typing import Any

import numpy as np

from scheduler.cluster.namespaces import Namespaces
from scheduler.cluster.nodes import Nodes
from scheduler.cluster.pods import Entry, Pods
from scheduler.config import Config
from scheduler.kube import Changes
from scheduler.kube.records import Node, Pod
from scheduler.kube.rules import DisruptionBudget
from scheduler.kube.store import Store
from scheduler.pods.filling import Host
from scheduler.pods.opt_in import Membership
from scheduler.pods.original import Seal
from scheduler.pods.tenancy import Tenancy
from scheduler.policy import Policy, facts
from scheduler.support import names
from scheduler.support.clock import Clock

MOST_UNTOLD = 128  # pods; a larger batch would hold up the question that comes next


class Cluster:
    def __init__(
        self,
        policy: Policy,
        config: Config,
        seal: Seal,
        clock: Clock,
        scheduler: str | None,
        home: str = "",
        pretend: str = "",
    ) -> None:
        """See `Membership` for the last three."""
        self._policy, self.clock, self.home = policy, clock, home
        self.placeholders: dict[
            str, Pod
        ] = {}  # ours, by UID. They are no work, so the policy never hears of them
        self.nodes = Nodes(policy, config.node_pool.labels)
        membership = Membership.of(config, scheduler, home, pretend)
        self.namespaces = Namespaces(policy, config, membership)
        self.budgets = Store("/apis/policy/v1/poddisruptionbudgets", DisruptionBudget)
        self.pods = Pods(self.nodes, self.namespaces, membership, policy.curves, config.pods, seal, clock)

    @property
    def policy(self) -> Policy:
        """The policy, told all that we know. Do not keep it across an `await`."""
        self.flush()
        return self._policy

    def apply_nodes(self, changes: Changes[Node]) -> bool:
        self.pods.hosts.update((node.metadata.name, Host.of(node)) for node in changes.updated)
        changed = self.nodes.apply(changes)
        for name in self.pods.hosts.keys() - self.nodes.present.keys() if changes.deleted else ():
            del self.pods.hosts[name]
        return changed

    def apply_pods(self, changes: Changes[Pod]) -> bool:
        for uid in changes.deleted:
            self.pods.forget(uid)
            self.placeholders.pop(uid, None)
        for pod in changes.updated:
            if pod.spec.scheduler_name != names.PLACEHOLDER_SCHEDULER or pod.spec.node_name:
                self.pods.observe(pod)
            elif pod.metadata.namespace == self.home:
                self.placeholders[pod.metadata.uid] = pod
        if len(self.pods.untold) + len(self.pods.gone) >= MOST_UNTOLD:
            self.flush()
        return bool(changes.deleted or changes.updated)

    def reread(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.pods.read_again(entry)
        self.flush()

    def give_back(self) -> None:
        """Before each tick, so that pods which have left cpushare get freed room ahead of the queue."""
        pods, returning = self.pods, self.pods.returning
        if returning.changed:
            self.reread([pods.by_uid[uid] for uid in returning.take_back()])
            nodes = self.policy.describe_nodes()
            room = dict(zip(nodes.node.tolist(), (nodes.allocatable - nodes.floors).tolist(), strict=True))
            self.reread([pods.by_uid[uid] for uid in returning.promise(room)])
            returning.changed.clear()

    def apply_rules(self, changes: Changes[Any]) -> bool:
        """Take in LimitRanges, ResourceQuotas or pod autoscalers."""
        changed = self.namespaces.apply(changes)
        for namespace, tenancy in changed.items():
            self.change_tenancy(namespace, tenancy)
        return bool(changed)

    def change_tenancy(self, namespace: str, tenancy: Tenancy) -> None:
        before = self.namespaces.tenancy(namespace)
        self.namespaces.change(namespace, tenancy)
        if tenancy != before:
            self.pods.reread(namespace, partial(tenancy.reads_otherwise, before))

    def judge_again(self, uid: str) -> None:
        """Work out afresh where a pod in the queue may run."""
        entry = self.pods.by_uid.get(uid)
        if not (entry and entry.verdict):
            self.pods.verdicts.worked_out.discard(uid)
        elif (view := self.policy.describe_pod(entry.fact.id)) and view.stage == "queued":
            entry.verdict = entry.verdict._replace(message="")
            self.pods.read_again(entry)

    def fresh_policy(self) -> Policy:
        """Another policy like ours, which knows the nodes and namespaces but no pod."""
        policy = Policy(self.policy.settings, self.policy.strategy, self.policy.curves)
        self.nodes.retell(policy)
        self.namespaces.retell(policy)
        self.pods.gangs.retell(policy)
        return policy

    def flush(self) -> None:
        pods = self.pods
        self.nodes.flush()
        if pods.untold:
            rows, pods.untold = pods.untold.values(), {}
            self._policy.observe_pods(facts.as_facts(rows), self.clock.now())
        if pods.gone:
            gone, pods.gone = pods.gone, []
            self._policy.forget_pods(np.array(gone), self.clock.now())
        pods.gangs.flush(self._policy)
        self.nodes.sweep()
        self.namespaces.ids.sweep()
