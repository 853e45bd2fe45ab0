"""The parts that we read of a namespace's LimitRanges, ResourceQuotas and pod autoscalers."""

from datetime import datetime

from msgspec import field

from scheduler.kube.records import Amounts, Metadata, Object, Owner, Record


class Limit(Record, frozen=True):
    type: str = ""
    min: Amounts = Amounts()
    max: Amounts = Amounts()
    max_limit_request_ratio: Amounts = Amounts()
    default: Amounts = Amounts()
    default_request: Amounts = Amounts()


class LimitRangeSpec(Record, frozen=True):
    limits: tuple[Limit, ...] | None = None  # null when empty


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Scope(Record, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Record, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Record, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class Edited(Record, frozen=True):
    spec: Record | None = field(default=None, name="f:spec")


class Edit(Record, frozen=True):
    time: datetime | None = None
    fields_v1: Edited = Edited()


class EditedMetadata(Metadata, frozen=True):
    managed_fields: tuple[Edit, ...] = ()


class ResourceQuota(Object, frozen=True):
    metadata: EditedMetadata = field(default_factory=EditedMetadata)
    spec: QuotaSpec = field(default_factory=QuotaSpec)


class MetricTarget(Record, frozen=True):
    average_utilization: int | None = None


class ResourceMetric(Record, frozen=True):
    name: str = ""
    target: MetricTarget = MetricTarget()


class Metric(Record, frozen=True):
    resource: ResourceMetric | None = None
    container_resource: ResourceMetric | None = None


class UpdatePolicy(Record, frozen=True):
    update_mode: str = ""


class ContainerPolicy(Record, frozen=True):
    container_name: str = ""
    mode: str = ""
    controlled_resources: tuple[str, ...] | None = None


class ResourcePolicy(Record, frozen=True):
    container_policies: tuple[ContainerPolicy, ...] = ()


class AutoscalerSpec(Record, frozen=True):
    # A HorizontalPodAutoscaler's.
    scale_target_ref: Owner | None = None
    metrics: tuple[Metric, ...] | None = None
    # A VerticalPodAutoscaler's.
    target_ref: Owner | None = None
    update_policy: UpdatePolicy = UpdatePolicy()
    resource_policy: ResourcePolicy = ResourcePolicy()


class Autoscaler(Object, frozen=True):
    spec: AutoscalerSpec = AutoscalerSpec()
