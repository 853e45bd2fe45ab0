from typing import Annotated, Literal

from msgspec import Meta, Struct

Fraction = Annotated[float, Meta(ge=0, le=0.5)]
Seconds = Annotated[float, Meta(ge=0, le=86400)]
Timeout = Annotated[float, Meta(gt=0, le=86400)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The operator's choices about admission and resizing."""

    headroom: Fraction = 0.05  # of a crowded node's CPU stays unallocated, so that a newcomer binds at once
    express_room: Fraction = 0.0  # of a node's memory, pod slots and floors is kept for small jobs
    small_job_seconds: Seconds = 20.0  # the most work that one has left, in seconds of the whole cluster
    saturation: Annotated[float, Meta(gt=0)] = 0.95  # expected use over CPU that fills a crowded node
    max_passed_over_seconds: Timeout = 120.0
    max_released: Annotated[int, Meta(ge=1)] = 48  # pods in kube-scheduler's own queue at a time
    expose_after_seconds: Seconds = 30.0
    max_exposed: Annotated[int, Meta(ge=0)] = 16  # waiting pods that node autoscalers get to see
    solve_interval_seconds: Seconds = 1.0  # between two solves of a node where no pod waits
    min_step: Annotated[float, Meta(ge=0, le=1)] = 0.3  # of its request, for a pod to be worth growing
    grow_after_seconds: Seconds = 3.0  # after a pod's last resize
    acknowledge_seconds: Timeout = 15.0  # then we stop counting on the kubelet
    resizes_per_second: Annotated[float, Meta(gt=0)] = 200.0
    planner: Literal["none", "greedy", "search", "zero", "prior", "hybrid"] = "none"
