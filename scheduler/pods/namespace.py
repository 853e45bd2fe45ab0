"""What a Namespace's label and annotations ask for its pods."""

import math
from typing import NamedTuple

from allocator import curves
from allocator.errors import UserError
from scheduler.config import Config, Defaults, Range
from scheduler.kube.records import Metadata
from scheduler.pods.annotations import read_annotations, read_number, refuse_misspelt
from scheduler.pods.opt_in import AtLimit, Membership, never_taken
from scheduler.support import names

_DEFAULTS = (names.ALPHA, names.BETA, names.UTILITY, names.SHAPE)
_KNOWN = (*_DEFAULTS, names.LIMIT_EQUALS_REQUEST, names.MAX_PASSED_OVER)
_TRUE = ("true", "True", "TRUE")  # as in the webhook's namespaceSelector
_MISPLACED = {
    names.ENABLED: "make it a label",
    names.WEIGHT: "put it on a pod, or set the operator's namespaces.weights",
    names.POINTS: "put it on a pod",
    names.JOB: "put it on a pod",
    names.MIN_PODS: "put it on a job's pods",
}
SHORTEST_BOUND = 10.0  # seconds; the bound also says how soon a node is drained for a pod


class NamespaceSettings(NamedTuple):
    enabled: bool = False  # its label opts its new pods in
    defaults: Defaults | None = None  # in place of the operator's
    unusable: str = ""  # why its defaults cannot be read. Its pods are then fixed load
    at_limit: AtLimit = AtLimit.KEEP
    max_passed_over_seconds: float | None = None  # never above the operator's
    warnings: tuple[tuple[str, str], ...] = ()  # the reason and message of each Event that it should get

    @property
    def for_pods(self) -> tuple:
        """All that a pod's reading depends on."""
        return self.enabled, self.defaults, self.unusable, self.at_limit


NO_SETTINGS = NamespaceSettings()


def read_namespace(metadata: Metadata, membership: Membership, config: Config) -> NamespaceSettings:
    given = {key: text for key, text in metadata.annotations.items() if key.startswith(names.PREFIX)}
    warnings: list[tuple[str, str]] = []
    capped: list[str] = []

    label = metadata.labels.get(names.ENABLED, "false")
    enabled = label in _TRUE
    if not enabled and label.lower() != "false":
        warnings.append(("BadLabel", f'{names.ENABLED} is {label!r}: set it to "true" to opt new pods in'))
    elif enabled and (reason := never_taken(membership, metadata.name)):
        enabled = False
        warnings.append(("BadLabel", f"{names.ENABLED} has no effect here, because {reason}"))

    def ignore(mistake: str) -> None:
        warnings.append(("BadAnnotation", f"{mistake}. Until then it is ignored."))

    for key in sorted(given.keys() & _MISPLACED):
        ignore(f"{key} is not an annotation for a namespace: {_MISPLACED[key]}")

    defaults, unusable = None, ""
    try:
        refuse_misspelt(given.keys() - _MISPLACED.keys(), _KNOWN)
        defaults = _defaults({key: given[key] for key in _DEFAULTS if key in given}, config, capped)
    except UserError as error:
        unusable = str(error)
        warnings.append(("BadAnnotation", f"{error}. Until then the namespace's pods are fixed load."))

    choice = given.get(names.LIMIT_EQUALS_REQUEST, AtLimit.KEEP).strip().lower()
    if choice not in tuple(AtLimit):
        ignore(f"{names.LIMIT_EQUALS_REQUEST} is {choice[:40]!r}: set it to one of {', '.join(AtLimit)}")
        choice = AtLimit.KEEP

    bound, longest = None, config.policy.max_passed_over_seconds
    if (text := given.get(names.MAX_PASSED_OVER)) is not None:
        cap, remedy = Range(min(SHORTEST_BOUND, longest), longest), "of seconds, such as 60"
        try:
            bound = read_number(names.MAX_PASSED_OVER, text, 0, math.inf, remedy, cap, capped)
        except UserError as error:
            ignore(str(error))

    warnings += [("Capped", f"{what}, so the nearest allowed value is used") for what in capped]
    return NamespaceSettings(enabled, defaults, unusable, AtLimit(choice), bound, tuple(warnings))


def _defaults(given: dict[str, str], config: Config, capped: list[str]) -> Defaults | None:
    if not given:
        return None
    if given.get(names.UTILITY, "").strip().lower() == "measured":
        raise UserError(f"{names.UTILITY} is 'measured', which needs each pod's own points: name another")
    asked = read_annotations(given, config.pods)
    if asked.error:
        raise UserError(asked.error)
    capped += [asked.capped] if asked.capped else []
    return Defaults(asked.alpha, asked.beta, curves.NAMES[asked.curve], asked.shape)
