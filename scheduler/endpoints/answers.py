"""What `cpushare explain` and the leader agree on. CPU is in millicores, and a price in utility per core."""

import hmac

import msgspec

from scheduler.kube.records import Pod
from scheduler.pods.footprint import cpu_of

TOKEN_HEADER = "X-Cpushare-Token"
ADDRESS, POD = "cpushare.io/address", "cpushare.io/pod"  # on the Lease: where to ask


def token(key: bytes | None) -> str:
    """Shows that the caller may read the seal's key."""
    return hmac.digest(key or b"", b"explain", "sha256").hex()


class ContainerAnswer(msgspec.Struct):
    name: str
    request: int
    share: int


class PodAnswer(msgspec.Struct, rename="camel"):
    pod: str
    stage: str
    node: str | None
    request: int
    floor: int | None  # None, as are the next and the curve, if a tenant asks and the pod does not say
    ceiling: int | None
    share: int
    in_force: int
    target: int | None
    resize: str
    use: float | None
    curve: str | None
    shape: float | None
    weight: float | None
    fixed_because: str | None
    capped: str | None
    waits_because: str | None
    scheduler_says: str | None
    containers: list[ContainerAnswer]
    price: float | None = None  # of its node
    place: int | None = None  # among its namespace's pods in the queue


class NodeAnswer(msgspec.Struct):
    node: str
    allocatable: int
    requested: int
    floors: int
    allocated: int
    price: float | None
    utility: float | None  # of its last solution, if it has one
    pods: list[PodAnswer]


def containers_of(pod: Pod, originals: dict[str, int]) -> list[ContainerAnswer]:
    shares = {found.name: cpu_of(found.resources.requests) for found in pod.spec.containers}
    return [ContainerAnswer(name, originals.get(name, share), share) for name, share in shares.items()]


def scheduler_says(pod: Pod) -> str | None:
    verdict = pod.condition("PodScheduled")
    return (verdict and verdict.reason != "SchedulingGated" and verdict.message) or None
