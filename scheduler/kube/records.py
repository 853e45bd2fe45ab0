"""The parts of Kubernetes objects that we read. Decoding skips every other field.

Records hold no cycles, so the garbage collector is told not to walk them.
"""

from datetime import datetime
from typing import Generic, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import force_setattr

T = TypeVar("T")


class Record(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Owner(Record, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = "0"
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class EditedAmounts(Record, frozen=True):
    cpu: Record | None = field(default=None, name="f:cpu")


class EditedResources(Record, frozen=True):
    requests: EditedAmounts = field(default=EditedAmounts(), name="f:requests")


class EditedContainer(Record, frozen=True):
    resources: EditedResources = field(default=EditedResources(), name="f:resources")


class EditedSpec(Record, frozen=True):
    containers: dict[str, EditedContainer] = field(default_factory=dict, name="f:containers")


class Edited(Record, frozen=True):
    spec: EditedSpec | None = field(default=None, name="f:spec")


class Edit(Record, frozen=True):
    """The fields whose present values a manager wrote."""

    manager: str = ""
    subresource: str = ""
    time: datetime | None = None
    fields_v1: Edited = Edited()


class EditedMetadata(Metadata, frozen=True):
    managed_fields: tuple[Edit, ...] = ()


class Object(Record, frozen=True):
    """Any object. Subclass it to watch a kind with fields of your own."""

    metadata: Metadata = field(default_factory=Metadata)


class Named(Record, frozen=True):
    name: str = ""


class Amounts(Record, frozen=True):
    cpu: str | None = None
    memory: str | None = None
    ephemeral_storage: str | None = field(default=None, name="ephemeral-storage")


def is_device(resource: str) -> bool:
    """Extended resources, such as GPUs, and huge pages. A pod's request for one always equals its limit."""
    return "/" in resource or resource.startswith("hugepages-")


class Resources(Record, frozen=True):
    requests: Amounts = Amounts()
    # Devices have names of any kind, so limits are decoded as a dict, and at once sorted into these two.
    limits: Amounts = field(default=Amounts(), name="/limits")
    devices: tuple[tuple[str, str], ...] = field(default=(), name="/devices")
    unsorted: dict[str, str] | None = field(default=None, name="limits")
    claims: tuple[Named, ...] = ()

    def __post_init__(self) -> None:
        if (given := self.unsorted) is not None:
            force_setattr(self, "unsorted", None)
            force_setattr(self, "limits", Amounts(given.get("cpu"), given.get("memory")))
            force_setattr(self, "devices", tuple(item for item in given.items() if is_device(item[0])))


class ResizeRule(Record, frozen=True):
    resource_name: str = ""
    restart_policy: str = ""


class ResourceField(Record, frozen=True):
    """A request or a limit that the downward API shows to a container."""

    container_name: str = ""
    resource: str = ""


class Shown(Record, frozen=True):
    resource_field_ref: ResourceField | None = None


class Variable(Record, frozen=True):
    value_from: Shown = Shown()


class DownwardFiles(Record, frozen=True):
    items: tuple[Shown, ...] = ()


class Source(Record, frozen=True):
    downward: DownwardFiles = field(default=DownwardFiles(), name="downwardAPI")


class Projection(Record, frozen=True):
    sources: tuple[Source, ...] | None = None


class Claim(Record, frozen=True):
    claim_name: str = ""


class Volume(Source, frozen=True):
    projected: Projection = Projection()
    claim: Claim | None = field(default=None, name="persistentVolumeClaim")
    ephemeral: Record | None = None
    name: str = ""  # kept only where a claim is named after it, so that like pods' volumes are equal

    def __post_init__(self) -> None:
        if self.ephemeral is None:
            force_setattr(self, "name", "")

    @property
    def resource_fields(self) -> list[ResourceField]:
        sources = (self, *(self.projected.sources or ()))
        return [
            item.resource_field_ref
            for source in sources
            for item in source.downward.items
            if item.resource_field_ref
        ]


class Port(Record, frozen=True):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Record, frozen=True, cache_hash=True):
    name: str = ""
    resources: Resources = Resources()
    resize_policy: tuple[ResizeRule, ...] = ()
    restart_policy: str = ""  # "Always" makes an init container a sidecar
    env: tuple[Variable, ...] = ()  # only those that show a request or a limit are kept
    ports: tuple[Port, ...] = ()

    def __post_init__(self) -> None:
        if self.env:
            force_setattr(
                self, "env", tuple([found for found in self.env if found.value_from.resource_field_ref])
            )

    @property
    def resource_fields(self) -> list[ResourceField]:
        return [shown for found in self.env if (shown := found.value_from.resource_field_ref)]


class Requirement(Record, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeTerm(Record, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Record, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(Record, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Selector(Record, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_labels: dict[str, str] | None = None  # at once turned into expressions, which can be hashed

    def __post_init__(self) -> None:
        labels = (Requirement(key, "In", (value,)) for key, value in (self.match_labels or {}).items())
        force_setattr(self, "match_expressions", (*self.match_expressions, *labels))
        force_setattr(self, "match_labels", None)


class PodTerm(Record, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PodAffinity(Record, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Record, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Record, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = 1
    when_unsatisfiable: str = ""
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    label_selector: Selector | None = None


class Toleration(Record, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class DeviceClaim(Record, frozen=True):
    resource_claim_name: str = ""


class PodSpec(Record, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Amounts = Amounts()
    resources: Resources | None = None
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Named, ...] = ()
    priority: int = 0
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    os: Named = Named()
    restart_policy: str = "Always"
    volumes: tuple[Volume, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    resource_claims: tuple[DeviceClaim, ...] = ()
    preemption_policy: str = ""


class Condition(Record, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0


class ContainerStatus(Record, frozen=True):
    name: str = ""
    allocated_resources: Amounts = Amounts()
    resources: Resources | None = None
    restart_count: int = 0


class PodStatus(Record, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    qos_class: str = ""
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    resource_claim_statuses: tuple[DeviceClaim, ...] = ()


class Pod(Object, frozen=True):
    metadata: EditedMetadata = field(default_factory=EditedMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def controller(self) -> Owner | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None


class Taint(Record, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Record, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Record, frozen=True):
    allocatable: dict[str, str] = {}


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)


class ContainerUse(Record, frozen=True):
    usage: Amounts = Amounts()


class PodUse(Object, frozen=True):
    containers: tuple[ContainerUse, ...] = ()


class LeaseSpec(Record, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


class ListMetadata(Record, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class Page(Record, Generic[T], frozen=True):
    metadata: ListMetadata = ListMetadata()
    items: list[T] | None = None
