"""The parts that we read of a namespace's LimitRanges, quotas, disruption budgets and autoscalers."""

from msgspec import field

from scheduler.kube.records import Amounts, EditedMetadata, Object, Owner, Record, Selector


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


class BudgetSpec(Record, frozen=True):
    selector: Selector | None = None


class BudgetStatus(Record, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = field(default_factory=dict)


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = field(default_factory=BudgetStatus)
